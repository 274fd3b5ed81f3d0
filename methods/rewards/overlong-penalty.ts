import { z } from 'zod';
import { defineMethod } from '../../core/interfaces/method.ts';
import { LIMITS } from '../../core/recipe/limits.ts';
import { roomLeft, withRewards } from '../trajectories.ts';

export const overlongPenalty = defineMethod({
  name: 'overlong-penalty',
  summary: 'Take a growing penalty from the reward as an answer nears maxTokens',
  source: { paper: 'DAPO', basis: 'a framework' },
  stages: ['rl'],
  options: z.strictObject({
    buffer: z.number().positive().max(1).default(0.2).describe('The last share of maxTokens, over which it grows'),
    penalty: z.number().positive().max(LIMITS.coefficient).default(1).describe('What an answer of maxTokens loses'),
  }),
  hooks: {
    reward: async (groups, { options: { buffer, penalty }, settings: { maxTokens } }, next) =>
      withRewards(await next(groups), (reward, own, group) => {
        const spare = roomLeft(own, group, maxTokens);
        return reward - penalty * Math.max(0, 1 - spare / (buffer * maxTokens));
      }),
  },
});
