import { z } from 'zod';
import { defineMethod } from '../../core/interfaces/method.ts';
import { LIMITS } from '../../core/recipe/limits.ts';
import { withSampling } from '../trajectories.ts';

const MAX_STRETCH = 1600;

export const annealedDecoding = defineMethod({
  name: 'annealed-decoding',
  summary: 'Sample the start of each answer hot and cool down along it, more slowly as training goes on',
  source: {
    paper: 'Exploratory Annealed Decoding',
    basis: "authors' code",
    notes:
      'Lengths shrink with a small maxTokens. Each token is trained at the temperature that sampled it, so no ' +
      'importance weight is needed.',
  },
  stages: ['rl'],
  options: z.strictObject({
    hot: z
      .number()
      .positive()
      .max(LIMITS.temperature)
      .default(1.2)
      .describe('At position t the temperature is hot + 1 - exp(t / scale)'),
    cold: z.number().positive().max(LIMITS.temperature).default(0.1).describe('The lowest temperature'),
    scale: z
      .number()
      .positive()
      .max(LIMITS.tokens)
      .optional()
      .describe('In tokens, at the first step (default: 500, or half of maxTokens if less)'),
    growth: z
      .number()
      .min(0)
      .max(LIMITS.coefficient)
      .default(0.2)
      .describe('The share of the first scale that each step adds'),
    after: z
      .int()
      .min(0)
      .max(LIMITS.tokens)
      .optional()
      .describe("First tokens at the stage's temperature (default: a 50th of scale)"),
  }),
  refuses: ({ hot, cold }) => (cold <= hot ? undefined : 'cold is above hot. Lower it.'),
  hooks: {
    async rollout(tasks, { options, settings, step }, next) {
      const {
        hot,
        cold,
        growth,
        scale = Math.min(500, settings.maxTokens / 2),
        after = Math.floor(scale / 50),
      } = options;
      const stretched = scale * Math.min(1 + growth * (step - 1), MAX_STRETCH);
      const temperature = Array.from({ length: settings.maxTokens }, (_, t) =>
        t < after ? settings.temperature : Math.max(cold, hot + 1 - Math.exp(t / stretched)),
      );
      return next(tasks.map((task) => withSampling(task, { temperature })));
    },
  },
});
