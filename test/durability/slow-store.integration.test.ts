import { setTimeout as sleep } from 'node:timers/promises';
import { beforeAll, expect, it, vi } from 'vitest';
import { FolderStore } from '../../store/folder-store.ts';
import { collectGarbage } from '../../store/log/gc.ts';
import { applyRecord, emptyState, stageLog } from '../../store/log/log-state.ts';
import { doFileWorkInline } from '../support/inline-files.ts';
import { essenceOf, runInProcess, tinyRecipe } from '../support/pipeline.ts';
import { atStep, countCalls, expectStopped, newStore, stageOf, stopWhen } from '../support/runs.ts';
import { verifyInProcess } from '../support/shortcuts.ts';

verifyInProcess();
doFileWorkInline();

const STEPS = 12;
const only = Object.fromEntries(['curate', 'rl', 'extrapolate', 'evaluate'].map((name) => [`stages.${name}`, null]));
const recipe = tinyRecipe({ ...only, 'stages.distill.steps': STEPS, 'durability.checkpointSeconds': 0 });
const stateOf = async (store) => (await stageOf(store, 'distill')).state;

/** Its first checkpoint is slow. The second is held until the next step is journalled, and then `release` decides. */
function slowStore(release = () => {}) {
  const store = newStore();
  store.putFile = async (key, file) => {
    if (key.includes('checkpoint-1-weights')) await sleep(600);
    if (key.includes('checkpoint-2-weights')) {
      await vi.waitFor(async () => expect((await stateOf(store)).lastStep).toBe(3), { timeout: 60_000, interval: 10 });
      release();
    }
    return FolderStore.prototype.putFile.call(store, key, file);
  };
  return store;
}

let expected: unknown;
beforeAll(async () => {
  const store = newStore();
  await runInProcess(store, recipe);
  expected = await essenceOf(store);
});

it('trains on while a slow checkpoint is stored, whose record sums up the steps meanwhile', async () => {
  const store = slowStore();
  await expectStopped(runInProcess(store, recipe, stopWhen(atStep('distill', 4))));
  const records = await stageLog(store, { run: 'tiny', stage: 'distill' }).readAll();
  const index = records.findIndex(({ kept }) => kept?.at(-1).step === 2);
  expect(records[index].before).toEqual(records.slice(0, index).reduce(applyRecord, emptyState()));
  expect(records[index].before.lastStep).toBe(3);
  const { checkpoints } = await stateOf(store);
  await collectGarbage(store);
  const calls = await countCalls(() => runInProcess(store, recipe));
  expect([calls.step, await essenceOf(store)]).toEqual([STEPS - checkpoints.at(-1).step, expected]);
});

it('ends the attempt if storing it fails, and the next gives the same weights', async () => {
  const store = slowStore(() => {
    throw new Error('The upload broke.');
  });
  await expect(runInProcess(store, recipe)).rejects.toThrow('The upload broke.');
  const again = new FolderStore(store.location);
  await runInProcess(again, recipe);
  expect(await essenceOf(again)).toEqual(expected);
});
