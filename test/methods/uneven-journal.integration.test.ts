import { beforeAll, expect, it, vi } from 'vitest';
import { StopRequest } from '../../core/errors.ts';
import { sum } from '../../core/statistics.ts';
import { TfjsSampler } from '../../engines/tfjs/engine.ts';
import { reportFiles } from '../../report/files.ts';
import { readHistories } from '../../report/metrics.ts';
import { rolloutsOf } from '../../report/rollouts.ts';
import { viewRun } from '../../store/log/run-view.ts';
import { doFileWorkInline } from '../support/inline-files.ts';
import { runInProcess } from '../support/pipeline.ts';
import { countCalls, newStore, warmRecipes } from '../support/runs.ts';
import { verifyInProcess } from '../support/shortcuts.ts';

verifyInProcess();
doFileWorkInline();

const methods = [
  { name: 'annealed-decoding', cold: 1 },
  'low-likelihood',
  { name: 'hard-focus', sizes: [4], samples: 12 },
  { name: 'spec-rl', lenience: 0 },
  { name: 'dynamic-sampling', maxRounds: 2 },
];
const stage = { kind: 'rl', data: 'train', steps: 3, prompts: 4, samples: 4, sampleBatch: 8, maxTokens: 9, methods };
const store = newStore();
const batches = [];
let run;

async function sampledTokensOf(where) {
  const [{ steps }] = await readHistories(where, await viewRun(where, 'tiny'));
  return steps.map(({ metrics }) => metrics.sampledTokens);
}

beforeAll(async () => {
  const warm = await warmRecipes();
  const recipe = { ...warm.recipe({ 'datasets.train.size': 20, cache: false }), stages: [stage] };
  run = (where, options) => runInProcess(where, recipe, { allow: warm.allow, ...options });
  const real = TfjsSampler.prototype.sample;
  const spy = vi.spyOn(TfjsSampler.prototype, 'sample').mockImplementation(async function (...args) {
    const completions = await real.apply(this, args);
    batches.push(completions.flat().map(({ tokens }) => tokens.length));
    return completions;
  });
  await run(store).finally(() => spy.mockRestore());
});

it('counts the tokens that the engine decoded, in batches of at most sampleBatch', async () => {
  const [{ steps }] = await readHistories(store, await viewRun(store, 'tiny'));
  expect(sum(await sampledTokensOf(store))).toBe(sum(batches.flat()));
  expect(steps.at(-1).metrics.sampledTokens).toBeLessThan(steps.at(-1).metrics.tokens);
  expect(Math.max(...batches.map(({ length }) => length))).toBe(8);
});

it('counts the same when a step goes on from committed batches', async () => {
  const [other, stopper] = [newStore(), new AbortController()];
  const stopAtThird = (name, count) => {
    if (name !== 'sample' || count !== 2) return;
    stopper.abort(new StopRequest(Date.now() + 60_000));
    throw stopper.signal.reason;
  };
  await expect(countCalls(() => run(other, { signal: stopper.signal }), stopAtThird)).rejects.toThrow(StopRequest);
  expect((await countCalls(() => run(other))).sample).toBe(batches.length - 2);
  expect(await sampledTokensOf(other)).toEqual(await sampledTokensOf(store));
});

it('lists discarded groups and groups of several sizes, and draws the report', async () => {
  const [view, rollouts] = [await viewRun(store, 'tiny'), []];
  for await (const rollout of rolloutsOf(store, view, { steps: [1, 2] })) rollouts.push(rollout);
  expect([...new Set(rollouts.map(({ discarded }) => discarded))]).toEqual(
    expect.arrayContaining([undefined, 'tied', 'greedy test']),
  );
  expect(Math.max(...rollouts.map(({ sample }) => sample))).toBe(12);
  for (const { discarded, advantage } of rollouts) expect(advantage === undefined).toBe(discarded !== undefined);
  const page = Buffer.from((await reportFiles(store, view))['report.html']).toString();
  expect(page).toContain('sampledTokens');
  expect(page).not.toMatch(/NaN|undefined/);
});
