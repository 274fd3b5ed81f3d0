import { z } from 'zod';
import { type ControlContext, type Decision, defineMethod } from '../../core/interfaces/method.ts';
import { LIMITS } from '../../core/recipe/limits.ts';
import { accuracyOf, checkOptions, isCheckStep } from './probes.ts';

const options = z.strictObject({
  ...checkOptions,
  patience: z
    .int()
    .min(0)
    .max(LIMITS.steps)
    .default(5)
    .describe('Stop after this many checks in a row with no new best. 0: never stop'),
  keepBest: z.boolean().default(true).describe("Output the weights that scored best, not the last step's"),
});

interface State {
  best?: { step: number; score: number };
  /** Checks in a row with no new best score. */
  stale: number;
}

async function check(context: ControlContext & { options: z.infer<typeof options>; state: State }): Promise<Decision> {
  const { step, state, probe, measure, warn } = context;
  const { limit, samples, temperature, patience, keepBest } = context.options;
  const score = accuracyOf(await probe({ split: 'validation', limit, samples, temperature }));
  measure('validation', score);
  state.stale = !state.best || score > state.best.score ? 0 : state.stale + 1;
  // A tie goes to the later step, so that a model which scores nothing yet does not lose its training.
  if (!state.best || score >= state.best.score) state.best = { step, score };
  const isOutOfPatience = patience > 0 && state.stale >= patience;
  if (keepBest && state.best.step === 0 && (isOutOfPatience || step === context.steps))
    warn('Every check on validation was worse than the start, so the stage leaves the weights that it began with.');
  return {
    ...(keepBest && { best: state.best.step }),
    ...(isOutOfPatience && {
      stop: `stopped early: no better on validation in ${patience} check${patience > 1 ? 's' : ''}`,
    }),
  };
}

export const validation = defineMethod({
  name: 'validation',
  summary:
    'Score pass@1 on held-back problems during training, stop when it no longer rises, and keep the best weights',
  source: {
    paper: 'none',
    basis: 'ours',
    notes:
      'Every check uses the same problems and random seeds, and the starting weights are checked too. The best of ' +
      'many noisy scores is biased upward, so judge the model on test data.',
  },
  needs: ['validation'],
  options,
  state: (): State => ({ stale: 0 }),
  hooks: {
    start: async (input, context, next) => ({ ...(await next(input)), ...(await check(context)) }),
    async review(metrics, context, next) {
      const decision = await next(metrics);
      return isCheckStep(context, context.options.every) ? { ...decision, ...(await check(context)) } : decision;
    },
  },
});
