import { z } from 'zod';
import { defineMethod } from '../../core/interfaces/method.ts';
import { LIMITS } from '../../core/recipe/limits.ts';
import { withSampling } from '../trajectories.ts';

/** The most that training multiplies `scale` by. */
const MAX_STRETCH = 1600;
/** In tokens. */
const DEFAULT_SCALE = 500;
/** By default, cooling starts after scale / this many tokens. */
const WARMUP_DIVISOR = 50;

export const annealedDecoding = defineMethod({
  name: 'annealed-decoding',
  summary: 'Start each answer at a high temperature and lower it along the answer, more slowly as training goes on',
  source: {
    paper: 'Exploratory Annealed Decoding',
    basis: "authors' code",
    notes:
      'With a small maxTokens, the default scale and after are reduced to fit. Each token is trained at the ' +
      'temperature that sampled it, so no importance weight is needed.',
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
      .describe(
        'How slowly the temperature falls, in tokens, at the first step (default: 500, or half of maxTokens if ' +
          'less)',
      ),
    growth: z
      .number()
      .min(0)
      .max(LIMITS.coefficient)
      .default(0.2)
      .describe('Each step adds this share of the initial scale to scale'),
    after: z
      .int()
      .min(0)
      .max(LIMITS.tokens)
      .optional()
      .describe("How many first tokens are sampled at the stage's temperature (default: a 50th of scale)"),
  }),
  refuses: ({ hot, cold }) => (cold <= hot ? undefined : 'cold is above hot. Lower it.'),
  hooks: {
    async rollout(tasks, { options, settings, step }, next) {
      const {
        hot,
        cold,
        growth,
        scale = Math.min(DEFAULT_SCALE, settings.maxTokens / 2),
        after = Math.floor(scale / WARMUP_DIVISOR),
      } = options;
      const stretched = scale * Math.min(1 + growth * (step - 1), MAX_STRETCH);
      const temperature = Array.from({ length: settings.maxTokens }, (_, t) =>
        t < after ? settings.temperature : Math.max(cold, hot + 1 - Math.exp(t / stretched)),
      );
      return next(tasks.map((task) => withSampling(task, { temperature })));
    },
  },
});
