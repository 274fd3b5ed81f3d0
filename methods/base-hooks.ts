import type { Hooks, LossInput, LossValue } from '../core/interfaces/method.ts';
import { sum } from '../core/statistics.ts';
import { isForfeit, isGraded, trajectoriesOf, updateOf } from './trajectories.ts';

/**
 * Every task once per epoch, in shuffled order. The step alone gives the position, so there is no cursor to save. Later
 * rounds of a step draw at random, and leave the epoch's order alone.
 */
export const nextInEpoch: Hooks['selector'] = async (count, { step, round, tasks, draw, random }) => {
  if (round === 0) return draw((step - 1) * count, count);
  const order = random('extra tasks').shuffled(tasks);
  return Array.from({ length: count }, (_, i) => order[i % order.length]!);
};

export const sampleAndVerify: Hooks['rollout'] = (tasks, context) => context.sampleAndVerify(tasks);

/** An error gives no reward at all, rather than a zero that would skew its group. */
export const rewardsFromVerdicts: Hooks['reward'] = async (groups) =>
  groups.map((group) => {
    // Where wrong answers score below zero, a zero would teach the policy to run into maxTokens instead of answering.
    const lowest = Math.min(0, ...group.trajectories.filter(isGraded).map(({ verdict }) => verdict?.reward ?? 0));
    const trajectories = group.trajectories.map((trajectory) => {
      if (!trajectory.verdict || !isGraded(trajectory)) return trajectory;
      return { ...trajectory, reward: isForfeit(trajectory) ? lowest : trajectory.verdict.reward };
    });
    return { ...group, trajectories };
  });

/** The whole step as one update. */
export const oneUpdate: Hooks['batcher'] = async (groups) => [updateOf(trajectoriesOf(groups).filter(isGraded))];

export function crossEntropy({ logprobs }: LossInput): LossValue {
  return { value: -sum(logprobs), weights: logprobs.map(() => 1) };
}
