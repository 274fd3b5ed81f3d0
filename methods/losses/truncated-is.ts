import { z } from 'zod';
import { defineMethod } from '../../core/interfaces/method.ts';
import { LIMITS } from '../../core/recipe/limits.ts';
import { sum } from '../../core/statistics.ts';
import { boundedExp, IGNORES_ADVANTAGE, withScaledAdvantage } from './ppo-clip.ts';

export const truncatedIs = defineMethod({
  name: 'truncated-is',
  summary: "Correct for a sampler that differs from the trainer: weigh tokens by the two's ratio, up to a cap",
  source: { paper: 'Truncated importance sampling', basis: 'a framework', notes: 'It does not weigh the kl term.' },
  stages: ['rl'],
  options: z.strictObject({
    cap: z.number().positive().max(LIMITS.coefficient).default(2).describe('The largest weight'),
    level: z.enum(['token', 'sequence']).default('token').describe('A ratio per token, or their product for all'),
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
