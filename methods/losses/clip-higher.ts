import { z } from 'zod';
import { defineMethod } from '../../core/interfaces/method.ts';
import { LIMITS } from '../../core/recipe/limits.ts';
import { CLIP, clippedLoss, NEEDS_MINIBATCHES, ratiosOf } from './ppo-clip.ts';

export const clipHigher = defineMethod({
  name: 'clip-higher',
  summary:
    "Raise the upper bound of PPO's clip, so that unlikely tokens can gain probability and entropy does not " +
    'collapse',
  source: { paper: 'DAPO', basis: 'a framework', notes: NEEDS_MINIBATCHES },
  stages: ['rl'],
  needs: ['updates'],
  options: z.strictObject({
    low: z.number().min(0).max(1).default(CLIP).describe('How far a ratio may fall below 1'),
    high: z.number().min(0).max(LIMITS.coefficient).default(0.28).describe('How far a ratio may rise above 1'),
  }),
  replaces: ['loss'],
  hooks: { loss: (input, { options }) => clippedLoss(input, ratiosOf(input), () => options) },
});
