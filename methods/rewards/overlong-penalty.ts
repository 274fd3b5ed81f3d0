import { z } from 'zod';
import { defineMethod } from '../../core/interfaces/method.ts';
import { LIMITS } from '../../core/recipe/limits.ts';
import { roomLeft, withRewards } from '../trajectories.ts';

export const overlongPenalty = defineMethod({
  name: 'overlong-penalty',
  summary: 'Subtract a penalty from the reward that grows as an answer nears maxTokens',
  source: { paper: 'DAPO', basis: 'a framework' },
  stages: ['rl'],
  options: z.strictObject({
    buffer: z
      .number()
      .positive()
      .max(1)
      .default(0.2)
      .describe('The penalty grows linearly over this last share of maxTokens'),
    penalty: z
      .number()
      .positive()
      .max(LIMITS.coefficient)
      .default(1)
      .describe('The penalty of an answer that is maxTokens long'),
  }),
  hooks: {
    reward: async (groups, { options: { buffer, penalty }, settings: { maxTokens } }, next) =>
      withRewards(await next(groups), (reward, trajectory, group) => {
        const spare = roomLeft(trajectory, group, maxTokens);
        return reward - penalty * Math.max(0, 1 - spare / (buffer * maxTokens));
      }),
  },
});
