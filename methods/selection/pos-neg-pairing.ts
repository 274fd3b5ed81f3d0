import { z } from 'zod';
import { defineMethod } from '../../core/interfaces/method.ts';
import { LIMITS } from '../../core/recipe/limits.ts';
import { isOnPolicy } from '../../core/runs/plan.ts';
import { FRESH_PROBLEMS, forgetOldest, type Memory, passRates, remember, swappedIn, tasksAt } from './memory.ts';

/** Tolerance for floating-point error when comparing pass rates. */
const ROUNDING = 1e-9;

export const posNegPairing = defineMethod({
  name: 'pos-neg-pairing',
  summary: 'Put pairs in each batch: a prompt that is rarely solved, and one that is rarely failed',
  source: {
    paper: 'Positive-negative pairing',
    basis: 'abstract',
    notes:
      'The paper trains on a single pair. Here the rest of the batch is ordinary prompts, among which new pairs ' +
      "are found. The paper's weights on outcomes are left out: standardising within a group cancels them, and " +
      'already gives the rare outcome a large advantage.',
  },
  stages: ['rl'],
  conflicts: { rlve: FRESH_PROBLEMS },
  options: z.strictObject({
    pairs: z
      .int()
      .min(1)
      .max(LIMITS.batch)
      .optional()
      .describe('Pairs per batch (default: as many as fill half of it, and at least one)'),
    rare: z
      .number()
      .gt(0)
      .lt(0.5)
      .default(0.25)
      .describe("An outcome is rare if at most this share of a prompt's answers have it"),
  }),
  refuses({ pairs = 1, rare }, settings) {
    if (isOnPolicy(settings) && settings.prompts < 2 * pairs)
      return `its pairs need ${2 * pairs} places. Raise the stage's prompts.`;
    if (settings.samples * rare + ROUNDING >= 1) return undefined;
    return `one answer in ${settings.samples} is not rare. Raise the stage's samples to ${Math.ceil(1 / rare)}.`;
  },
  state: (): Memory<'hard' | 'easy'> => ({}),
  hooks: {
    async selector(count, { options, state, round, tasks, random, measure }, next) {
      if (round > 0) return next(count);
      const drawn = (kind: string): string[] =>
        random('pos-neg-pairing', kind).shuffled(Object.keys(state).filter((key) => state[key] === kind));
      const [hard, easy] = [drawn('hard'), drawn('easy')];
      const pairs = Math.min(options.pairs ?? Math.max(1, Math.floor(count / 4)), hard.length, easy.length);
      measure('pairs', pairs);
      const keys = hard.slice(0, pairs).flatMap((key, i) => [key, easy[i]!]);
      return swappedIn(tasksAt(keys, tasks), await next(count));
    },
    async observe(groups, { options, state }, next) {
      for (const { key, rate } of passRates(groups)) {
        const rarer = Math.min(rate, 1 - rate);
        if (rarer > 0 && rarer <= options.rare + ROUNDING) remember(state, key, rate < 0.5 ? 'hard' : 'easy');
        else delete state[key];
      }
      forgetOldest(state);
      return next(groups);
    },
  },
});
