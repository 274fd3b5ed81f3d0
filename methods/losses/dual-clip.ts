import { z } from 'zod';
import { defineMethod } from '../../core/interfaces/method.ts';
import { LIMITS } from '../../core/recipe/limits.ts';
import { sum } from '../../core/statistics.ts';
import { IGNORES_ADVANTAGE, NEEDS_MINIBATCHES, ratiosOf, withScaledAdvantage } from './ppo-clip.ts';

export const dualClip = defineMethod({
  name: 'dual-clip',
  summary: 'Also clip a token with a negative advantage once its ratio is large, so that it cannot dominate the update',
  source: { paper: 'Dual-clip PPO', basis: 'a framework', notes: NEEDS_MINIBATCHES },
  stages: ['rl'],
  needs: ['updates'],
  options: z.strictObject({
    cap: z
      .number()
      .gt(1)
      .max(LIMITS.coefficient)
      .default(3)
      .describe('The ratio above which such a token has no gradient'),
  }),
  conflicts: {
    ...IGNORES_ADVANTAGE,
    gspo: 'gspo has one ratio for a whole answer, and none per token to clip',
    cispo: "cispo caps the ratio itself, in order to keep every token's gradient",
  },
  hooks: {
    loss(input, { options: { cap } }, next) {
      const advantages = input.trajectory.columns.advantage!;
      const capped = ratiosOf(input).map((ratio, i) => advantages[i]! < 0 && ratio > cap);
      const rest = next(withScaledAdvantage(input, (i) => Number(!capped[i])));
      return { ...rest, value: rest.value - cap * sum(advantages.filter((_, i) => capped[i])) };
    },
  },
});
