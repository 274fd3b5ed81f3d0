import { z } from 'zod';
import { defineMethod } from '../../core/interfaces/method.ts';
import { LIMITS } from '../../core/recipe/limits.ts';
import { passAtK, sum } from '../../core/statistics.ts';
import { rewardsOf, withAdvantages } from '../trajectories.ts';

const EPSILON = 1e-6;

/**
 * The mean of `value(best)` over all subsets of k rewards, where `best` is a subset's highest reward. The difference of
 * the two pass@k values is the chance that the reward at `rank` is that highest one.
 */
function overSubsets(ascending: number[], k: number, value: (best: number) => number): number {
  if (k === 0) return value(-Infinity);
  const n = ascending.length;
  return sum(ascending.map((best, rank) => value(best) * (passAtK(n, n - rank, k) - passAtK(n, n - rank - 1, k))));
}

/** An answer's advantage is the mean best-of-k reward of the subsets that contain it, standardised over all subsets. */
function subsetAdvantage(rewards: number[], k: number): (reward: number) => number {
  const ascending = rewards.toSorted((a, b) => a - b);
  const everySubsetTies = k >= ascending.length || ascending[k - 1] === ascending.at(-1);
  if (everySubsetTies) return () => 0;
  const centre = overSubsets(ascending, k, (best) => best);
  const spread = Math.sqrt(overSubsets(ascending, k, (best) => (best - centre) ** 2));
  return (reward) => {
    const others = ascending.toSpliced(ascending.indexOf(reward), 1);
    return (overSubsets(others, k - 1, (best) => Math.max(best, reward)) - centre) / (spread + EPSILON);
  };
}

export const passK = defineMethod({
  name: 'pass-k',
  summary: 'Credit an answer with what it adds to the best of k, which trains pass@k and keeps the model exploring',
  source: {
    paper: 'Pass@k Training',
    basis: "authors' code",
    notes:
      'The paper has only rewards of 0 and 1. With other rewards, a set of k answers is scored by its highest ' +
      'reward.',
  },
  stages: ['rl'],
  options: z.strictObject({
    k: z.int().positive().max(LIMITS.samples).optional().describe('Answers in a set (default: half of samples)'),
  }),
  needs: ['groups'],
  replaces: ['advantage'],
  refuses: ({ k = 1 }, { samples }) =>
    k >= samples
      ? `with k ${k} and ${samples} samples, no set of answers beats another. Keep k below samples.`
      : undefined,
  hooks: {
    advantage: async (groups, { options, settings }) =>
      withAdvantages(groups, (group) =>
        subsetAdvantage(rewardsOf(group), options.k ?? Math.ceil(settings.samples / 2)),
      ),
  },
});
