import { z } from 'zod';
import { defineMethod } from '../../core/interfaces/method.ts';
import { LIMITS } from '../../core/recipe/limits.ts';
import { sum } from '../../core/statistics.ts';
import { boundedExp, IGNORES_ADVANTAGE, withScaledAdvantage } from './ppo-clip.ts';

export const truncatedIs = defineMethod({
  name: 'truncated-is',
  summary:
    'Correct for a sampler that differs from the trainer: weight tokens by the trainer/sampler probability ' +
    'ratio, up to a cap',
  source: { paper: 'Truncated importance sampling', basis: 'a framework', notes: 'The kl term is not weighted.' },
  stages: ['rl'],
  options: z.strictObject({
    cap: z.number().positive().max(LIMITS.coefficient).default(2).describe('The largest weight'),
    level: z
      .enum(['token', 'sequence'])
      .default('token')
      .describe("token: each token has its own ratio. sequence: every token gets the product of the answer's ratios"),
    mask: z.boolean().default(false).describe('A ratio above the cap gives a weight of 0'),
  }),
  conflicts: IGNORES_ADVANTAGE,
  hooks: {
    loss(input, { options: { cap, level, mask } }, next) {
      const { sampler, old = input.logprobs } = input.trajectory.columns;
      if (!sampler) return next(input);
      const gaps = old.map((logprob, i) => logprob - sampler[i]!);
      const total = sum(gaps);
      const ratios = gaps.map((gap) => boundedExp(level === 'token' ? gap : total));
      return next(withScaledAdvantage(input, (i) => (mask && ratios[i]! > cap ? 0 : Math.min(ratios[i]!, cap))));
    },
  },
});
