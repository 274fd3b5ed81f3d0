/** What a control's decision does with the weights of earlier steps. */
import { rm } from 'node:fs/promises';
import { join } from 'node:path';
import { FatalError } from '../core/errors.ts';
import type { Decision } from '../core/interfaces/method.ts';
import { extendLine } from '../models/arithmetic/extend-line.ts';
import { POLICY } from './policy.ts';
import type { Training } from './training.ts';

export function keptFile({ attempt: { claim, signal } }: Pick<Training, 'attempt'>, step: number): Promise<string> {
  const blob = claim.state.snapshots[step];
  if (!blob) throw new FatalError(`A method asked for the weights of step ${step}, but did not keep them then.`);
  return claim.store.localFile(blob.key, blob.sha256, signal);
}

export async function changeWeights(
  training: Training,
  { restore, jump }: Decision,
  beforeUpdate: () => void,
): Promise<void> {
  const { engine, attempt } = training;
  if (restore !== undefined) {
    beforeUpdate();
    await engine.learner.load(POLICY, { weights: await keptFile(training, restore) }, attempt.signal);
  }
  if (!jump) return;
  const [now, weights] = [join(attempt.scratch, 'before-jump'), join(attempt.scratch, 'after-jump')];
  await engine.learner.save(POLICY, { weights: now }, attempt.signal);
  await extendLine({ from: await keptFile(training, jump.from), through: now, factor: jump.factor }, weights);
  beforeUpdate();
  await engine.learner.load(POLICY, { weights }, attempt.signal);
  await Promise.all([rm(now), rm(weights)]);
}
