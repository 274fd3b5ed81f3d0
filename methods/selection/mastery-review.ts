import { z } from 'zod';
import { defineMethod } from '../../core/interfaces/method.ts';
import { LIMITS } from '../../core/recipe/limits.ts';
import { mean } from '../../core/statistics.ts';
import { FRESH_PROBLEMS, forgetOldest, type Memory, passRates, remember, swappedIn, tasksAt } from './memory.ts';

export const masteryReview = defineMethod({
  name: 'mastery-review',
  summary: 'Now and then, swap mastered prompts back into the batch, so that forgetting is repaired early',
  source: {
    paper: 'Correct-set turnover in RLVR',
    basis: 'abstract',
    notes:
      'The defaults are ours, and so is reviewing the longest unseen prompts first. A prompt that fails its ' +
      'review no longer counts as mastered.',
  },
  stages: ['rl'],
  conflicts: { rlve: FRESH_PROBLEMS },
  options: z.strictObject({
    every: z.int().min(1).max(LIMITS.steps).default(5).describe('Steps from one review to the next'),
    share: z
      .number()
      .positive()
      .max(1)
      .default(0.25)
      .describe('The largest share of a batch that is swapped for mastered prompts, rounded up'),
    mastered: z.number().positive().max(1).default(1).describe('The pass rate at which a prompt is mastered'),
  }),
  state: (): Memory<true> => ({}),
  hooks: {
    async selector(count, { options, state, step, round, tasks }, next) {
      if (round > 0 || step % options.every !== 0) return next(count);
      const due = tasksAt(Object.keys(state).slice(0, Math.ceil(options.share * count)), tasks);
      return swappedIn(
        due.map((task) => ({ ...task, notes: { reviewed: 1 } })),
        await next(count),
      );
    },
    async observe(groups, { options, state, measure }, next) {
      const rates = passRates(groups);
      for (const { key, rate } of rates) {
        if (rate >= options.mastered) remember(state, key, true);
        else delete state[key];
      }
      forgetOldest(state);
      const reviewed = rates.filter(({ group }) => group.notes?.reviewed);
      if (reviewed.length > 0) measure('forgotten', mean(reviewed.map(({ rate }) => Number(rate < options.mastered))));
      return next(groups);
    },
  },
});
