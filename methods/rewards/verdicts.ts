import type { Hooks } from '../../core/method.ts';

/** An error gives no reward at all, rather than a zero that would skew its group. */
export const rewardsFromVerdicts: Hooks['reward'] = async (groups) =>
  groups.map((group) => ({
    ...group,
    trajectories: group.trajectories.map((trajectory) => {
      const { verdict } = trajectory;
      return verdict && verdict.verdict !== 'error' ? { ...trajectory, reward: verdict.reward } : trajectory;
    }),
  }));
