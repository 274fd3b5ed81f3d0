import { z } from 'zod';
import { defineMethod } from '../../core/interfaces/method.ts';
import { LIMITS } from '../../core/recipe/limits.ts';
import { sum } from '../../core/statistics.ts';
import { withLogprobs } from '../trajectories.ts';

const clamp = (value: number, low: number, high: number): number => Math.min(high, Math.max(low, value));

const options = z.strictObject({
  level: z
    .enum(['token', 'block', 'sequence'])
    .default('token')
    .describe('Whether a weight is computed per token, per block of tokens or per trace'),
  blockSize: z.int().positive().max(LIMITS.tokens).default(4).describe('Tokens in a block'),
  discount: z.number().positive().max(1).default(0.999).describe('Multiplies a weight for each token that follows'),
  minLogRatio: z
    .number()
    .min(-LIMITS.coefficient)
    .max(0)
    .default(-0.08)
    .describe("Each token's log ratio is clipped to at least this"),
  maxLogRatio: z
    .number()
    .min(0)
    .max(LIMITS.coefficient)
    .default(0.3)
    .describe("Each token's log ratio is clipped to at most this"),
  minWeight: z.number().min(0).max(1).default(0.1).describe('The lowest weight'),
  maxWeight: z.number().min(1).max(LIMITS.coefficient).default(10).describe('The highest weight'),
});

/**
 * The log of each token's weight: the sum of the student/teacher log ratios of the tokens after it (or after its
 * block), with one discount for each. At the sequence level, every token gets the sum over the whole trace.
 */
function logWeights(logRatios: number[], { level, blockSize, discount }: z.infer<typeof options>): number[] {
  if (level === 'sequence') return new Array(logRatios.length).fill(sum(logRatios));
  const after = logRatios.map(() => 0);
  for (let t = logRatios.length - 2; t >= 0; t--) after[t] = after[t + 1]! + logRatios[t + 1]! + Math.log(discount);
  const size = level === 'block' ? blockSize : 1;
  return logRatios.map((_, t) => after[Math.min(logRatios.length, (Math.floor(t / size) + 1) * size) - 1]!);
}

export const pear = defineMethod({
  name: 'pear',
  summary:
    "Weight each token of a teacher's trace by how likely the student is to write the rest of it, relative to " +
    'the teacher',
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
      const logRatios = logprobs.map((logprob, t) =>
        clamp(logprob - columns.teacher![t]!, options.minLogRatio, options.maxLogRatio),
      );
      const weights = logWeights(logRatios, options).map((log) =>
        clamp(Math.exp(log), options.minWeight, options.maxWeight),
      );
      return { value: -sum(weights.map((weight, t) => weight * logprobs[t]!)), weights };
    },
  },
});
