import { z } from 'zod';
import { defineMethod } from '../../core/interfaces/method.ts';
import { LIMITS } from '../../core/recipe/limits.ts';

const DEFAULT_SEGMENTS = 5;

export const trainAndJump = defineMethod({
  name: 'train-and-jump',
  summary:
    'Train for some steps, extrapolate the weights along the change that those steps made, and train on from ' +
    'there',
  source: {
    paper: 'RLVR Linearity (periodic re-grounding)',
    basis: "authors' code",
    notes:
      'The stage always ends with training steps, never with a jump. Normalisation layers are not extrapolated. ' +
      'Under LoRA, A and B are extrapolated separately, which matches extrapolating their product only to first order.',
  },
  options: z.strictObject({
    every: z
      .int()
      .positive()
      .max(LIMITS.steps)
      .optional()
      .describe('Steps between jumps (default: a fifth of the stage)'),
    factor: z
      .number()
      .gt(1)
      .max(LIMITS.coefficient)
      .default(2)
      .describe('Multiplies the change since the last jump: 2 doubles it'),
  }),
  refuses: ({ every = 1 }, { steps }) =>
    steps !== undefined && every >= steps
      ? `it would never jump in ${steps} steps. Lower every, or raise steps.`
      : undefined,
  state: (): { from?: number; jumps: number } => ({ jumps: 0 }),
  keeps: ({ from }) => (from === undefined ? [] : [from]),
  hooks: {
    start(input, { state }, next) {
      state.from = 0;
      return next(input);
    },
    async control(metrics, { step, steps, options, state, measure }, next) {
      const { every = Math.ceil(steps / DEFAULT_SEGMENTS), factor } = options;
      const decision = await next(metrics);
      // If the method was added in a fork, the weights of step 0 were not kept, so it measures from this step.
      state.from ??= step;
      if (step - state.from < every || step >= steps || decision.stop !== undefined) return decision;
      const jump = { from: state.from, factor };
      state.from = step;
      measure('jumps', ++state.jumps);
      return { ...decision, jump };
    },
  },
});
