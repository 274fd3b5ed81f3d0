import { z } from 'zod';
import { defineMethod } from '../../core/interfaces/method.ts';
import type { Trajectory } from '../../core/interfaces/trajectory.ts';
import { LIMITS } from '../../core/recipe/limits.ts';
import { filterTrajectories, isGraded, mapTrajectories, tokenCount, trajectoriesOf } from '../trajectories.ts';

/** The default budget, as a share of the first step's tokens. */
const DEFAULT_SHARE = 0.75;

/** Only the first `length` of its positions are trained. */
function truncated(trajectory: Trajectory, length: number): Trajectory {
  const cut = <T>(columns: Record<string, T[]>): Record<string, T[]> =>
    Object.fromEntries(Object.entries(columns).map(([name, values]) => [name, values.slice(0, length)]));
  return {
    ...trajectory,
    positions: trajectory.positions.slice(0, length),
    temperature:
      typeof trajectory.temperature === 'number' ? trajectory.temperature : trajectory.temperature.slice(0, length),
    columns: cut(trajectory.columns),
    alternatives: trajectory.alternatives?.slice(0, length),
    alternativeColumns: trajectory.alternativeColumns && cut(trajectory.alternativeColumns),
  };
}

export const c3po = defineMethod({
  name: 'c3po',
  summary:
    "Train on a fixed number of tokens per step, so that changes in answer length do not change the gradient's " +
    'scale',
  source: {
    paper: 'Ring-lite',
    basis: 'third party',
    notes:
      'Groups are shuffled, and tokens beyond the budget are dropped. The loss is divided by the budget. There is ' +
      'no entropy term.',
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
      const graded = filterTrajectories(random('c3po').shuffled(groups), isGraded);
      const available = tokenCount(trajectoriesOf(graded));
      state.budget ||= Math.ceil(DEFAULT_SHARE * available);
      let left = state.budget;
      const fitted = mapTrajectories(graded, (trajectory) => {
        const length = Math.min(left, trajectory.positions.length);
        left -= length;
        return truncated(trajectory, length);
      });
      measure('budgetFilled', available / state.budget);
      return next(filterTrajectories(fitted, ({ positions }) => positions.length > 0));
    },
    aggregate: async (term, { state }) => ({ ...term, denominator: Math.max(1, state.budget) }),
  },
});
