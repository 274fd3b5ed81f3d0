import { z } from 'zod';
import { defineMethod } from '../../core/interfaces/method.ts';
import { LIMITS } from '../../core/recipe/limits.ts';
import { mean } from '../../core/statistics.ts';
import { clippedLoss, logRatiosOf } from './ppo-clip.ts';

const LARGEST_LOG_RATIO = 10;

export const gspo = defineMethod({
  name: 'gspo',
  summary: "Clip whole answers, by the geometric mean of their tokens' ratios",
  source: {
    paper: 'GSPO',
    basis: 'a framework',
    notes: 'With one update per step it is only sequence-mean: add minibatches.',
  },
  stages: ['rl'],
  needs: ['updates'],
  options: z.strictObject({
    low: z.number().min(0).max(1).default(3e-4).describe("How far an answer's ratio may fall below 1"),
    high: z
      .number()
      .min(0)
      .max(LIMITS.coefficient)
      .default(4e-4)
      .describe("How far an answer's ratio may rise above 1"),
  }),
  parts: () => ['sequence-mean'],
  replaces: ['loss'],
  hooks: {
    loss(input, { options }) {
      const ratio = Math.exp(Math.min(mean(logRatiosOf(input)), LARGEST_LOG_RATIO));
      const ratios = input.logprobs.map(() => ratio);
      return clippedLoss(input, ratios, () => options);
    },
  },
});
