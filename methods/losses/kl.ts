import { z } from 'zod';
import { defineMethod } from '../../core/interfaces/method.ts';
import { LIMITS } from '../../core/recipe/limits.ts';
import { declaredKind } from '../../core/runs/plan.ts';
import { sum } from '../../core/statistics.ts';
import { trajectoriesOf, withLogprobs, withRewards } from '../trajectories.ts';

const LARGEST_K3 = 10;

/** A token's estimate, and its slope in `gap`: the reference's logprob less the policy's. */
const estimators = {
  k2: (gap: number) => ({ value: gap ** 2 / 2, slope: gap }),
  k3(gap: number) {
    const value = Math.expm1(gap) - gap;
    return value > LARGEST_K3 ? { value: LARGEST_K3, slope: 0 } : { value, slope: Math.expm1(gap) };
  },
};

export const kl = defineMethod({
  name: 'kl',
  summary: 'Penalise divergence from the model that the stage began with',
  source: {
    paper: 'DeepSeekMath',
    basis: 'a framework',
    notes: "k2 and k3 are added to each token's loss. k1 has no expected gradient there, so it comes off the reward.",
  },
  options: z.strictObject({
    coefficient: z.number().positive().max(LIMITS.coefficient).default(0.001).describe('The weight of the penalty'),
    estimator: z.enum(['k1', 'k2', 'k3']).default('k3').describe("How a token's divergence is estimated"),
  }),
  trainsTies: true,
  refuses: ({ estimator }, settings) =>
    estimator === 'k1' && declaredKind(settings) !== 'rl'
      ? 'k1 changes rewards, which only an rl stage learns from. Use k2 or k3.'
      : undefined,
  hooks: {
    async advantage(groups, { options: { coefficient, estimator }, score }, next) {
      if (estimator !== 'k1') return next(groups);
      // Not the sampler's logprobs: standardising would blow their rounding up into an advantage.
      const answers = trajectoriesOf(groups);
      const [now, then] = [await score(answers), await score(answers, { model: 'reference' })];
      const drift = new Map(answers.map((own, i) => [own, sum(now[i]!.logprobs) - sum(then[i]!.logprobs)]));
      return next(withRewards(groups, (reward, own) => reward - coefficient * drift.get(own)!));
    },
    prepare: async (update, context, next) =>
      next(context.options.estimator === 'k1' ? update : await withLogprobs(update, 'reference', context)),
    loss(input, { options: { coefficient, estimator } }, next) {
      const loss = next(input);
      if (estimator === 'k1') return loss;
      const reference = input.trajectory.columns.reference!;
      const estimates = input.logprobs.map((logprob, i) => estimators[estimator](reference[i]! - logprob));
      return {
        ...loss,
        value: loss.value + coefficient * sum(estimates.map(({ value }) => value)),
        weights: loss.weights.map((weight, i) => weight + coefficient * estimates[i]!.slope),
      };
    },
  },
});
