import { z } from 'zod';
import { defineMethod } from '../../core/interfaces/method.ts';
import { LIMITS } from '../../core/recipe/limits.ts';
import { isGraded, trajectoriesOf, updateOf } from '../trajectories.ts';

/** Splits the items into at most `most` consecutive slices of nearly equal size. */
function slices<T>(items: T[], most: number): T[][] {
  const count = Math.min(most, items.length);
  const edge = (index: number): number => Math.floor((index * items.length) / count);
  return Array.from({ length: count }, (_, index) => items.slice(edge(index), edge(index + 1)));
}

export const minibatches = defineMethod({
  name: 'minibatches',
  summary: "Take several updates from each step's answers. The later ones are off-policy, which is where clipping acts",
  source: {
    paper: 'PPO',
    basis: 'ours',
    notes:
      'Each epoch shuffles the groups and splits their answers into equal consecutive slices, so that most groups ' +
      'stay in one update.',
  },
  options: z.strictObject({
    updates: z
      .int()
      .positive()
      .max(LIMITS.batch)
      .default(4)
      .describe("Updates that a step's answers are divided among"),
    epochs: z.int().positive().max(LIMITS.repeats).default(1).describe("Passes over a step's answers"),
  }),
  replaces: ['batcher'],
  hooks: {
    async batcher(groups, { options: { updates, epochs }, random }) {
      const orders = Array.from({ length: epochs }, (_, epoch) => random('minibatches', epoch).shuffled(groups));
      return orders.flatMap((order) => slices(trajectoriesOf(order).filter(isGraded), updates).map(updateOf));
    },
  },
});
