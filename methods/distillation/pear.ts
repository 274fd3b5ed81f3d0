import { z } from 'zod';
import { defineMethod } from '../../core/interfaces/method.ts';
import { LIMITS } from '../../core/recipe/limits.ts';
import { sum } from '../../core/statistics.ts';
import { withLogprobs } from '../trajectories.ts';

const clamp = (value: number, low: number, high: number): number => Math.min(high, Math.max(low, value));

const options = z.strictObject({
  level: z.enum(['token', 'block', 'sequence']).default('token').describe('What shares one weight'),
  blockSize: z.int().positive().max(LIMITS.tokens).default(4).describe('Tokens in a block'),
  discount: z.number().positive().max(1).default(0.999).describe('Multiplies a weight for each token that follows'),
  minLogRatio: z
    .number()
    .min(-LIMITS.coefficient)
    .max(0)
    .default(-0.08)
    .describe("The lowest that one token's log ratio counts as"),
  maxLogRatio: z
    .number()
    .min(0)
    .max(LIMITS.coefficient)
    .default(0.3)
    .describe("The highest that one token's log ratio counts as"),
  minWeight: z.number().min(0).max(1).default(0.1).describe('The lowest weight'),
  maxWeight: z.number().min(1).max(LIMITS.coefficient).default(10).describe('The highest weight'),
});

function logWeights(ratios: number[], { level, blockSize, discount }: z.infer<typeof options>): number[] {
  if (level === 'sequence') return new Array(ratios.length).fill(sum(ratios));
  const after = ratios.map(() => 0);
  for (let t = ratios.length - 2; t >= 0; t--) after[t] = after[t + 1]! + ratios[t + 1]! + Math.log(discount);
  const size = level === 'block' ? blockSize : 1;
  return ratios.map((_, t) => after[Math.min(ratios.length, (Math.floor(t / size) + 1) * size) - 1]!);
}

export const pear = defineMethod({
  name: 'pear',
  summary: "Weigh each token of a teacher's trace by how likely the student is to write the rest, against the teacher",
  source: {
    paper: 'PEAR, arXiv 2602.01058',
    basis: 'third party',
    notes: "The stage's teacher writes the traces and scores them. The paper's bounds on a weight may be wider.",
  },
  stages: ['distill'],
  needs: ['teacher'],
  replaces: ['loss'],
  options,
  hooks: {
    advantage: async (groups, context, next) => withLogprobs(await next(groups), 'teacher', context),
    loss({ trajectory: { columns }, logprobs }, { options }) {
      const ratios = logprobs.map((own, t) =>
        clamp(own - columns.teacher![t]!, options.minLogRatio, options.maxLogRatio),
      );
      const weights = logWeights(ratios, options).map((log) =>
        clamp(Math.exp(log), options.minWeight, options.maxWeight),
      );
      return { value: -sum(weights.map((weight, t) => weight * logprobs[t]!)), weights };
    },
  },
});
