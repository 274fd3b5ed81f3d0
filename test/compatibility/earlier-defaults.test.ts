import { execFileSync } from 'node:child_process';
import { join } from 'node:path';
import { expect, it, vi } from 'vitest';
import { readJsonBlob } from '../../store/blobs.ts';
import { readJournal } from '../../store/log/run-view.ts';
import { newStore } from '../durability/support.ts';
import { runInProcess, submitInProcess } from '../support/pipeline.ts';
import { earlierRecipe } from './earlier-recipe.ts';

vi.mock('../../verifiers/pool.ts', () => import('../support/in-process-pool.ts'));
vi.mock('../../report/files.ts', () => ({ REPORT_FILE: 'report.html', reportFiles: async () => ({}) }));

function begunStore() {
  const store = newStore();
  execFileSync('tar', ['-xzf', join(import.meta.dirname, '../fixtures/earlier-defaults.tar.gz'), '-C', store.location]);
  return store;
}

/** What the three defaults came to in a run. */
async function conductOf(store, { id, stages: [, rl, promote] }) {
  const { blob } = (await readJournal(store, { run: id, stage: 'rl' })).steps.at(-1);
  const truncated = (await readJsonBlob(store, blob))
    .flatMap((group) => group.trajectories)
    .filter(({ stop }) => stop === 'length');
  expect(truncated).not.toEqual([]);
  return {
    gradesTruncated: truncated.every(({ verdict }) => verdict.reason !== 'cut off at maxTokens'),
    trainsOnTest: rl.summary.tasks === 16,
    promotesUnscored: promote.summary.promoted,
  };
}

it.each([
  ['the same command', { recipe: earlierRecipe }],
  ['a retry', { retry: true, set: { 'stages.rl.microBatch': 2 } }],
])('a run of results version 1 goes on under its own defaults, by %s', async (_how, input) => {
  const store = begunStore();
  const result = await submitInProcess(store, input, { id: 'begun' });
  expect(await conductOf(store, result)).toEqual({ gradesTruncated: true, trainsOnTest: true, promotesUnscored: true });
});

it('a new run of the same recipe has the present defaults, and takes nothing from the earlier one', async () => {
  const store = begunStore();
  const result = await runInProcess(store, earlierRecipe, { id: 'new' });
  expect(await conductOf(store, result)).toEqual({
    gradesTruncated: false,
    trainsOnTest: false,
    promotesUnscored: false,
  });
  expect(result.stages[0].status).toBe('completed');
});

it('does not pass over a recipe that now asks for another setting', async () => {
  const input = { recipe: earlierRecipe, set: { 'stages.rl.cutOff': 'wrong' } };
  await expect(submitInProcess(begunStore(), input, { id: 'begun' })).rejects.toThrow(/other inputs.*cutOff/s);
});

it('marks the scores of a fork, whose inherited steps were trained on the test problems', async () => {
  const fork = { run: 'begun', stage: 'rl', step: 1 };
  const { stages } = await submitInProcess(begunStore(), { fork }, { id: 'fork' });
  expect(stages[2].summary.scores).toMatchObject([{ stage: 'base' }, { stage: 'rl', trainedOn: true }]);
});
