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
    .describe('Stop after so many checks in a row with no new best. 0: never stop'),
  keepBest: z.boolean().default(true).describe("Leave the weights that scored best, in place of the last step's"),
});

interface State {
  best?: { step: number; score: number };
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
  const isStale = patience > 0 && state.stale >= patience;
  if (keepBest && state.best.step === 0 && (isStale || step === context.steps))
    warn('Every check on validation was worse than the start, so the stage leaves the weights that it began with.');
  return {
    ...(keepBest && { best: state.best.step }),
    ...(isStale && { stop: `stopped early: no better on validation in ${patience} check${patience > 1 ? 's' : ''}` }),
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
      'Every check has the same problems and draws, and the start is checked too. The best of many noisy scores ' +
      'flatters the model, so judge it on test data.',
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
