/**
 * The hooks that a stage uses unless a method replaces them. compose.ts lists them all, with those that live beside a
 * named method: GRPO's advantages, the token mean and PPO's clipped loss.
 */
import type { Hooks, LossInput, LossValue } from '../core/interfaces/method.ts';
import { sum } from '../core/statistics.ts';
import { isForfeit, isGraded, trajectoriesOf, updateOf } from './trajectories.ts';

/**
 * Selects every task once per epoch, in shuffled order. The position follows from the step number, so there is no
 * cursor to checkpoint. When a method asks for more tasks within a step (round > 0), they are drawn at random, so that
 * later steps' batches do not shift.
 */
export const nextInEpoch: Hooks['selector'] = async (count, { step, round, tasks, draw, random }) => {
  if (round === 0) return draw((step - 1) * count, count);
  const order = random('extra tasks').shuffled(tasks);
  return Array.from({ length: count }, (_, i) => order[i % order.length]!);
};

export const sampleAndVerify: Hooks['rollout'] = (tasks, context) => context.sampleAndVerify(tasks);

/** Takes each reward from the verifier. A verifier error gives no reward at all: a zero would skew the baseline. */
export const rewardsFromVerdicts: Hooks['reward'] = async (groups) =>
  groups.map((group) => {
    // A truncated answer gets the group's lowest reward, and at most zero. If wrong answers score below zero, a plain
    // zero would teach the policy to run into maxTokens instead of answering.
    const lowest = Math.min(0, ...group.trajectories.filter(isGraded).map(({ verdict }) => verdict?.reward ?? 0));
    const trajectories = group.trajectories.map((trajectory) => {
      if (!trajectory.verdict || !isGraded(trajectory)) return trajectory;
      return { ...trajectory, reward: isForfeit(trajectory) ? lowest : trajectory.verdict.reward };
    });
    return { ...group, trajectories };
  });

/** The whole step as one update. */
export const oneUpdate: Hooks['batcher'] = async (groups) => [updateOf(trajectoriesOf(groups).filter(isGraded))];

/** The SFT loss. */
export function crossEntropy({ logprobs }: LossInput): LossValue {
  return { value: -sum(logprobs), weights: logprobs.map(() => 1) };
}
