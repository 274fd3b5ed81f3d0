import { z } from 'zod';
import { defineMethod } from '../../core/interfaces/method.ts';
import type { Trajectory } from '../../core/interfaces/trajectory.ts';
import { LIMITS } from '../../core/recipe/limits.ts';
import { isGraded, keeping, mapTrajectories, tokenCount, trajectoriesOf } from '../trajectories.ts';

const DEFAULT_SHARE = 0.75;

/** Only the first `length` of its positions are trained. */
function truncated(own: Trajectory, length: number): Trajectory {
  const cut = <T>(columns: Record<string, T[]>): Record<string, T[]> =>
    Object.fromEntries(Object.entries(columns).map(([name, values]) => [name, values.slice(0, length)]));
  return {
    ...own,
    positions: own.positions.slice(0, length),
    temperature: typeof own.temperature === 'number' ? own.temperature : own.temperature.slice(0, length),
    columns: cut(own.columns),
    alternatives: own.alternatives?.slice(0, length),
    alternativeColumns: own.alternativeColumns && cut(own.alternativeColumns),
  };
}

export const c3po = defineMethod({
  name: 'c3po',
  summary: 'Train on a fixed number of tokens per step, so that swings in answer length do not shake the gradient',
  source: {
    paper: 'Ring-lite',
    basis: 'third party',
    notes: 'Groups are shuffled and cut at the budget, which is also the denominator. There is no entropy term.',
  },
  stages: ['rl'],
  options: z.strictObject({
    tokens: z
      .int()
      .positive()
      .max(LIMITS.totalTokens)
      .optional()
      .describe("The budget (default: three quarters of the first step's tokens)"),
  }),
  replaces: ['aggregate'],
  state: ({ tokens }) => ({ budget: tokens ?? 0 }),
  hooks: {
    async batcher(groups, { state, random, measure }, next) {
      const graded = keeping(random('c3po').shuffled(groups), isGraded);
      const offered = tokenCount(trajectoriesOf(graded));
      state.budget ||= Math.ceil(DEFAULT_SHARE * offered);
      let left = state.budget;
      const fitted = mapTrajectories(graded, (own) => {
        const length = Math.min(left, own.positions.length);
        left -= length;
        return truncated(own, length);
      });
      measure('budgetFilled', offered / state.budget);
      return next(keeping(fitted, ({ positions }) => positions.length > 0));
    },
    aggregate: async (term, { state }) => ({ ...term, denominator: Math.max(1, state.budget) }),
  },
});
