import { z } from 'zod';
import { defineMethod } from '../../core/interfaces/method.ts';
import { roomLeft, withRewards } from '../trajectories.ts';

export const randomLengthLimit = defineMethod({
  name: 'random-length-limit',
  summary: 'Scale a reward by the chance that the answer fits a random length limit, which favours shorter solutions',
  source: {
    paper: 'Scaling reasoning tokens for competitive programming (randomised clipping)',
    basis: 'paper',
    notes: 'It uses the expected reward, so no limit is drawn. A negative reward is left as it is.',
  },
  stages: ['rl'],
  options: z.strictObject({
    from: z
      .number()
      .min(0)
      .lt(1)
      .default(0.667)
      .describe('The limit is uniform between this share of maxTokens and maxTokens'),
  }),
  hooks: {
    reward: async (groups, { options: { from }, settings: { maxTokens } }, next) =>
      withRewards(await next(groups), (reward, trajectory, group) => {
        const spare = roomLeft(trajectory, group, maxTokens);
        return Math.min(reward, reward * Math.min(1, spare / ((1 - from) * maxTokens)));
      }),
  },
});
