import { z } from 'zod';
import { defineMethod } from '../../core/interfaces/method.ts';
import { LIMITS } from '../../core/recipe/limits.ts';
import { filterTrajectories, hasAdvantage, trajectoriesOf, withAdvantages } from '../trajectories.ts';

export const nsr = defineMethod({
  name: 'nsr',
  summary:
    'Push wrong answers down hard and correct ones up only a little, with no baseline, to keep pass@k at large k',
  source: {
    paper: 'Negative Sample Reinforcement',
    basis: "authors' code",
    notes:
      "The defaults are the paper's W-REINFORCE. For rewards other than 0 and 1, the advantage is linear in the " +
      'reward.',
  },
  stages: ['rl'],
  options: z
    .strictObject({
      positive: z
        .number()
        .min(0)
        .max(LIMITS.coefficient)
        .default(0.1)
        .describe("A correct answer's advantage. 0 trains on wrong ones alone"),
      negative: z
        .number()
        .min(0)
        .max(LIMITS.coefficient)
        .default(1)
        .describe("A wrong answer's penalty. 0 trains on correct ones alone"),
    })
    .refine(({ positive, negative }) => positive + negative > 0, 'positive and negative cannot both be 0'),
  replaces: ['advantage'],
  surrounds: ['batcher'],
  hooks: {
    advantage: async (groups, { options: { positive, negative } }) =>
      withAdvantages(groups, () => (reward) => positive * reward - negative * (1 - reward)),
    // Answers with zero advantage are removed, so that they do not count in the loss's denominator. An update that is
    // left empty is skipped.
    batcher: async (groups, _, next) =>
      (await next(filterTrajectories(groups, hasAdvantage))).filter((update) => trajectoriesOf(update).length > 0),
  },
});
