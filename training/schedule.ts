import type { TrainingSettings } from '../core/runs/plan.ts';
import { tasksPerStep } from '../core/runs/plan.ts';

/** Without `snapshotEvery`, this many snapshots are spread evenly over the stage. */
export const DEFAULT_SNAPSHOTS = 10;

export function stepCount(settings: TrainingSettings, tasks: number): number {
  return settings.steps ?? Math.ceil(((settings.epochs ?? 1) * tasks) / tasksPerStep(settings));
}

/**
 * The share of the peak learning rate at a step, counted from 1. Decay aims at zero one step after the last, so no step
 * is wasted.
 */
export function rateShare(
  { warmup, decay }: Pick<TrainingSettings, 'warmup' | 'decay'>,
  step: number,
  steps: number,
): number {
  if (step <= warmup) return step / warmup;
  const done = (step - warmup - 1) / (steps - warmup);
  if (decay === 'linear') return 1 - done;
  return decay === 'cosine' ? (1 + Math.cos(Math.PI * done)) / 2 : 1;
}

/** Step 0 and the last step need no snapshot: their weights are the stage's input and its result. */
export function isSnapshotStep({ snapshots, snapshotEvery }: TrainingSettings, step: number, steps: number): boolean {
  if (!snapshots || step === 0 || step >= steps) return false;
  if (snapshotEvery !== undefined) return step % snapshotEvery === 0;
  return Math.floor((step * DEFAULT_SNAPSHOTS) / steps) > Math.floor(((step - 1) * DEFAULT_SNAPSHOTS) / steps);
}
