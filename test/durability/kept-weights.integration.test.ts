import { beforeAll, describe, expect, it } from 'vitest';
import { StopRequest } from '../../core/errors.ts';
import { openSafetensors } from '../../models/weights/safetensors.ts';
import { reportFiles } from '../../report/files.ts';
import { readJournal, viewRun } from '../../store/log/run-view.ts';
import { doFileWorkInline } from '../support/inline-files.ts';
import { essenceOf, runInProcess } from '../support/pipeline.ts';
import { atStep, countCalls, keysOf, newStore, overwrite, stageOf, stopWhen, warmRecipes } from '../support/runs.ts';
import { verifyInProcess } from '../support/shortcuts.ts';

verifyInProcess();
doFileWorkInline();

let warm;

beforeAll(async () => {
  warm = await warmRecipes({ 'stages.distill.steps': 80 });
});

/** With a checkpoint after every step. */
function run(store, stage, options) {
  const rl = { kind: 'rl', data: 'train', steps: 6, prompts: 8, samples: 8, maxTokens: 9, ...stage };
  const recipe = { ...warm.recipe({ 'durability.checkpointSeconds': 0 }), stages: [rl] };
  return runInProcess(store, recipe, { allow: warm.allow, ...options });
}

async function finished(stage) {
  const store = newStore();
  const result = await run(store, stage);
  const { steps } = await readJournal(store, { run: 'tiny', stage: 'rl' });
  return {
    store,
    steps,
    summary: result.stages[0].summary,
    model: (await stageOf(store, 'rl')).state.outcome.output.model,
  };
}

async function valuesOf(store, { key, sha256 }) {
  const file = await openSafetensors(await store.localFile(key, sha256));
  return file.read('model.layers.0.self_attn.q_proj.weight').finally(file.close);
}

const RUINOUS = 0.3;
const jumping = { learningRate: 3e-3, methods: [{ name: 'train-and-jump', every: 2 }] };
const guarded = { learningRate: RUINOUS, methods: [{ name: 'collapse-guard', window: 3, drop: 0.3, minDrop: 0 }] };
const validated = { learningRate: RUINOUS, methods: [{ name: 'validation', every: 1, samples: 64, patience: 4 }] };

describe.each([
  ['a jump', jumping, 3],
  ['a roll-back', guarded, 2],
  ['the best checkpoint', validated, 3],
])('the weights kept for %s', (_, stage, stopAt) => {
  it('are made again if damaged, with no new sampling', async () => {
    const [plain, store] = [newStore(), newStore()];
    const calls = await countCalls(() => run(plain, stage));
    const resumed = await countCalls(async () => {
      await expect(run(store, stage, stopWhen(atStep('rl', stopAt), 60))).rejects.toThrow(StopRequest);
      for (const key of await keysOf(store, /snapshot-/)) overwrite(store, key, 'damaged');
      expect((await run(store, stage)).warnings.join()).toMatch(/snapshot of step \d was damaged, and was made again/);
    });
    expect(await essenceOf(store)).toEqual(await essenceOf(plain));
    expect(resumed.sample).toBe(calls.sample);
  });
});

it('a jump doubles the change since the start, and weights that no replay needs are deleted', async () => {
  const [plain, store] = [await finished({ ...jumping, steps: 2, methods: [] }), newStore()];
  await expect(run(store, jumping, stopWhen(atStep('rl', 2), 60))).rejects.toThrow(StopRequest);
  const { snapshots } = (await stageOf(store, 'rl')).state;
  const [start, jumped] = [await valuesOf(store, snapshots[0]), await valuesOf(store, snapshots[2])];
  const trained = await valuesOf(plain.store, plain.model.files['model.safetensors']);
  expect(trained).not.toEqual(start);
  for (const [i, value] of jumped.entries()) expect(value).toBeCloseTo(2 * trained[i] - start[i], 6);

  await expect(run(store, jumping, stopWhen(atStep('rl', 5), 60))).rejects.toThrow(StopRequest);
  expect((await keysOf(store, /snapshot-/)).map((key) => /snapshot-\d/.exec(key)[0])).toEqual(['snapshot-4']);
  for (const key of await keysOf(store, /checkpoint-/)) overwrite(store, key, 'damaged');
  await run(store, jumping);
  const { store: snapshotted } = await finished({ ...jumping, snapshotEvery: 3 });
  expect(await essenceOf(store)).toEqual(await essenceOf(snapshotted));
  const { trajectory } = (await stageOf(snapshotted, 'rl')).state.outcome.output;
  expect(trajectory.snapshots.map(({ step }) => step)).toEqual([3, 6]);
});

it('after a roll-back the model answers correctly again, at half the rate', async () => {
  const { steps } = await finished(guarded);
  const [first, , collapsed, restored] = steps;
  expect([collapsed.metrics.rollbacks, collapsed.learningRate, restored.learningRate]).toEqual([
    1,
    RUINOUS,
    RUINOUS / 2,
  ]);
  expect(collapsed.metrics.correct).toBeLessThan(first.metrics.correct / 2);
  expect(restored.metrics.correct).toBeGreaterThan(first.metrics.correct / 2);
});

it('validation stops a ruinous run, leaves the best weights, and has its curve in the report', async () => {
  const { store, summary, model } = await finished(validated);
  expect(summary).toMatchObject({ steps: 4, keptStep: 0, stoppedEarly: expect.stringMatching(/validation/) });
  const base = (await stageOf(store, 'base')).state.outcome.output.model;
  const values = ({ files }) => valuesOf(store, files['model.safetensors']);
  expect(await values(model)).toEqual(await values(base));
  const page = (await reportFiles(store, await viewRun(store, 'tiny')))['report.html'].toString();
  expect(page).toMatch(/aria-label="validation".*step 0: the weights that were kept/s);
});
