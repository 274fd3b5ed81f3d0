import { once } from 'node:events';
import { readdirSync, rmSync, utimesSync } from 'node:fs';
import { join } from 'node:path';
import { text } from 'node:stream/consumers';
import { expect, test } from 'vitest';
import { cachePath } from '../../infra/files.ts';
import { ownModule } from '../../infra/own-modules.ts';
import { installed, installOnce } from '../../infra/toolchain/install-once.ts';
import { bareMachine, spawnScript } from './stand-ins.ts';

bareMachine();
const attempts = () => readdirSync(cachePath('toolchain', 'tool')).filter((name) => name.startsWith('attempt'));

function installer(milliseconds) {
  return spawnScript(`
    import { installOnce } from ${JSON.stringify(ownModule('infra/toolchain/install-once'))};
    console.log(await installOnce('tool', async (folder) => {
      console.log('installing');
      await new Promise((resolve) => setTimeout(resolve, ${milliseconds}));
      return folder;
    }));`);
}

test('later processes wait for the first, and get its result', async () => {
  const first = installer(1500);
  await once(first.stdout, 'data');
  const outputs = await Promise.all([first, installer(0), installer(0)].map((child) => text(child.stdout)));
  expect(outputs).toEqual(Array(3).fill(`${installed('tool')}\n`));
  expect(attempts()).toHaveLength(1);
});

test('callers that start together agree on one result', async () => {
  const results = await Promise.all([1, 2, 3, 4].map(() => installOnce('tool', async (folder) => folder)));
  expect(new Set(results).size).toBe(1);
  expect(attempts().map((name) => cachePath('toolchain', 'tool', name))).toEqual([results[0]]);
});

test('a killed install counts for nothing, and the next one clears it away', async () => {
  const killed = installer(60_000);
  await once(killed.stdout, 'data');
  killed.kill('SIGKILL');
  await once(killed, 'exit');
  expect(installed('tool')).toBeUndefined();
  const [leftover] = attempts();
  const nineSecondsAgo = new Date(Date.now() - 9000);
  utimesSync(join(cachePath('toolchain', 'tool'), leftover), nineSecondsAgo, nineSecondsAgo);
  expect(await installOnce('tool', async () => 'second')).toBe('second');
  expect(attempts()).not.toContain(leftover);
});

test('a failure is not remembered, and a deleted install is made again', async () => {
  await expect(installOnce('tool', () => Promise.reject(new Error('no network')))).rejects.toThrow('no network');
  expect(attempts()).toEqual([]);
  rmSync(await installOnce('tool', async (folder) => folder), { recursive: true });
  expect(await installOnce('tool', async () => 'again')).toBe('again');
});
