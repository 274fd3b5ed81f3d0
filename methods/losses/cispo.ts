import { z } from 'zod';
import { defineMethod } from '../../core/interfaces/method.ts';
import { LIMITS } from '../../core/recipe/limits.ts';
import { sum } from '../../core/statistics.ts';
import { NEEDS_MINIBATCHES, ratiosOf } from './ppo-clip.ts';

export const cispo = defineMethod({
  name: 'cispo',
  summary: "Clip each token's importance weight instead of its objective, so that no token loses its gradient",
  source: {
    paper: 'MiniMax-M1',
    basis: 'a framework',
    notes: `floor and cap are ratios, not distances from 1. ${NEEDS_MINIBATCHES}`,
  },
  stages: ['rl'],
  needs: ['updates'],
  options: z.strictObject({
    floor: z.number().min(0).max(1).default(0).describe('The smallest weight'),
    cap: z.number().min(1).max(LIMITS.coefficient).default(5).describe('The largest weight'),
  }),
  replaces: ['loss'],
  hooks: {
    loss(input, { options: { floor, cap } }) {
      const advantages = input.trajectory.columns.advantage!;
      const weights = ratiosOf(input).map((ratio, i) => advantages[i]! * Math.min(Math.max(ratio, floor), cap));
      return { value: -sum(weights.map((weight, i) => weight * input.logprobs[i]!)), weights };
    },
  },
});
