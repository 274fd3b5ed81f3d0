import { readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, it } from 'vitest';
import { packageRoot } from '../../infra/own-modules.ts';
import { composeHooks } from '../../methods/compose.ts';
import { chooseMethods } from '../../methods/registry.ts';
import { temporaryFolder } from '../support/folders.ts';

const page = readFileSync(join(packageRoot, 'docs/hooks.md'), 'utf8');

it('lists every hook', () => {
  const table = page.split('## The hooks')[1]!.split('\n\n')[2]!;
  const listed = [...table.matchAll(/^\|[^|]*\| `(\w+)` \|/gm)].map(([, name]) => name);
  expect(listed.toSorted()).toEqual(Object.keys(composeHooks('rl', [], {})).toSorted());
});

it("the example's loss adds cross-entropy to correct answers alone", async () => {
  const file = join(temporaryFolder(), 'imitate.mjs');
  writeFileSync(file, page.match(/^```js\n(.*?)^```/ms)![1]!);
  const methods = [{ name: 'imitate-correct', coefficient: 0.25 }];
  const chosen = chooseMethods({ kind: 'rl', methods }, (await import(file)).default.methods);
  const lossOf = (verdict: string, advantage: number) => {
    const trajectory = { verdict: { verdict }, columns: { advantage: [advantage, advantage] } };
    return composeHooks('rl', chosen, {}).loss({ trajectory, logprobs: [-1, -3] } as never, {} as never);
  };
  expect(lossOf('correct', 1)).toEqual({ value: -2 + 0.25 * 4, weights: [1.25, 1.25] });
  expect(lossOf('wrong', -1)).toEqual({ value: 2, weights: [-1, -1] });
});
