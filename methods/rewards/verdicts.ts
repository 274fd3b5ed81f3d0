import type { Hooks } from '../../core/interfaces/method.ts';
import { isForfeit, isGraded } from '../trajectories.ts';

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
