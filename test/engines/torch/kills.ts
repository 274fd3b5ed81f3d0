import { expect } from 'vitest';
import { failureOf } from '../../../activities/failures.ts';
import { FAILURES } from '../../../core/runs/failures.ts';
import { ranksFor } from '../../../engines/torch/launch.ts';
import { runInProcess, tinyRecipe } from '../../support/pipeline.ts';
import { newStore } from '../../support/runs.ts';

/** Kills a rank in the middle of training. `npm run bench -- torch` does so to the whole quickstart, under Temporal. */
export async function survivesKill(engine, rank) {
  const stages = [
    { kind: 'distill', data: 'train', steps: 6, batchSize: 8, microBatch: 4, learningRate: 3e-2, snapshotEvery: 3 },
  ];
  const recipe = tinyRecipe({ engine, stages });
  const undisturbed = await runInProcess(newStore(), recipe);

  const [store, { pids }] = [newStore(), await ranksFor(engine)];
  let killed = false;
  const onProgress = ({ stage, step }) => {
    if (!killed && stage === 'distill' && step === 4) killed = process.kill(pids[rank], 'SIGKILL');
  };
  const { name, message } = await runInProcess(store, recipe, { onProgress }).catch((error) => error);
  expect(failureOf({ type: 'failed', name, message }, 'distill', 'step').type, message).toBe(FAILURES.lost);
  for (const pid of pids) await expect.poll(() => isRunning(pid)).toBe(false);

  const resumed = await runInProcess(store, recipe);
  expect(resumed).toMatchObject({ status: 'completed', stages: [{ summary: { steps: 6 } }] });
  expect(resumed.model.sha256).toMatch(/^[0-9a-f]{64}$/);
  expect(resumed.model.sha256).toBe(undisturbed.model.sha256);
}

function isRunning(pid) {
  try {
    return process.kill(pid, 0);
  } catch {
    return false;
  }
}
