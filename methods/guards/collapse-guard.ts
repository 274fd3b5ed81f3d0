import { z } from 'zod';
import { defineMethod } from '../../core/interfaces/method.ts';
import { LIMITS } from '../../core/recipe/limits.ts';
import { mean } from '../../core/statistics.ts';
import { trajectoriesOf } from '../trajectories.ts';

interface State {
  /** The step whose weights began the present window, and the share correct in each of its steps. */
  start?: number;
  shares: number[];
  /** The best window, by the weights that began it. */
  best?: { start: number; share: number };
  rollbacks: number;
  /** The step of the last roll-back, and whether a lag has this step still sample from the weights before it. */
  rolledBack?: number;
  isStale?: boolean;
}

/** Methods under which the reward falls on purpose. */
export const HARDER_BY_DESIGN = ['rlve', 'hard-focus'];
const LOOKS_LIKE_ONE = 'its problems get harder by design, which would look like a collapse';
const percent = (share: number): string => `${Math.round(100 * share)}%`;

export const collapseGuard = defineMethod({
  name: 'collapse-guard',
  summary: 'When the share of correct answers collapses, go back to good weights and lower the learning rate',
  source: {
    paper: 'none',
    basis: 'ours',
    notes:
      'Each whole window of steps is compared with the best before it, and the first with its own first step. ' +
      'A roll-back goes to where the best window began, with a fresh optimizer, and the step number goes on.',
  },
  stages: ['rl'],
  conflicts: {
    ...Object.fromEntries(HARDER_BY_DESIGN.map((name) => [name, LOOKS_LIKE_ONE])),
    'train-and-jump': 'after a roll-back, a jump would start from weights that were given up',
  },
  options: z.strictObject({
    window: z.int().positive().max(LIMITS.steps).default(5).describe('Steps that are averaged'),
    drop: z
      .number()
      .positive()
      .max(1)
      .default(0.5)
      .describe("A collapse loses at least this share of the best window's score"),
    minDrop: z
      .number()
      .min(0)
      .max(1)
      .default(0.1)
      .describe('And at least this much of it outright, so that noise near zero is none'),
    rateFactor: z.number().positive().max(1).default(0.5).describe('Multiplies the learning rate at each roll-back'),
    maxRollbacks: z.int().positive().max(LIMITS.steps).default(3).describe('The stage ends with this roll-back'),
  }),
  state: (): State => ({ shares: [], rollbacks: 0 }),
  keeps: ({ start, best }) => [start ?? [], best?.start ?? []].flat(),
  hooks: {
    start(input, { state }, next) {
      state.start = 0;
      return next(input);
    },
    observe(groups, { state }, next) {
      const versions = trajectoriesOf(groups).map(({ version }) => version);
      state.isStale = versions.length > 0 && versions.every((version) => version < (state.rolledBack ?? 0));
      return next(groups);
    },
    async control(metrics, { step, options, state, measure, warn }, next) {
      const decision = await next(metrics);
      // A fork that adds this method has not kept the weights of step 0.
      if (state.start === undefined || state.isStale) state.start = step;
      else if (metrics.correct !== undefined) state.shares.push(metrics.correct);
      if (state.shares.length < options.window) return decision;
      const now = { start: state.start, share: mean(state.shares) };
      const good = state.best ?? { start: state.start, share: state.shares[0]! };
      Object.assign(state, { start: step, shares: [] });
      const lost = good.share - now.share;
      if (lost <= 0 || lost < Math.max(options.minDrop, options.drop * good.share)) {
        if (!state.best || now.share >= state.best.share) state.best = now;
        return decision;
      }
      state.rolledBack = step;
      measure('rollbacks', ++state.rollbacks);
      warn(
        `By step ${step}, correct answers had fallen from ${percent(good.share)} to ${percent(now.share)}. The ` +
          `weights went back to step ${good.start}, and the learning rate was multiplied by ${options.rateFactor}.`,
      );
      return {
        ...decision,
        restore: good.start,
        scaleRate: (decision.scaleRate ?? 1) * options.rateFactor,
        ...(state.rollbacks >= options.maxRollbacks && { stop: `stopped at roll-back ${state.rollbacks}` }),
      };
    },
  },
});
