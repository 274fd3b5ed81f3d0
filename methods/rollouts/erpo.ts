import { z } from 'zod';
import { defineMethod } from '../../core/interfaces/method.ts';
import { LIMITS } from '../../core/recipe/limits.ts';
import { mean } from '../../core/statistics.ts';
import { FRESH_PROBLEMS, forgetOldest, keyOf, type Memory, passRates, remember } from '../selection/memory.ts';
import { withSampling } from '../trajectories.ts';

export const erpo = defineMethod({
  name: 'erpo',
  summary: "Raise a prompt's temperature each time all its answers are correct, so that its rewards vary again",
  source: {
    paper: 'ERPO (arXiv 2511.04800)',
    basis: 'abstract',
    notes: 'The formula and defaults are not confirmed. An answer is trained at the temperature that sampled it.',
  },
  stages: ['rl'],
  conflicts: {
    rlve: FRESH_PROBLEMS,
    'entropy-temperature': 'both set the temperature',
    'annealed-decoding': 'both set the temperature',
  },
  options: z.strictObject({
    rise: z
      .number()
      .positive()
      .max(LIMITS.temperature)
      .default(0.02)
      .describe('Added to the temperature for each all-correct group'),
    maxRise: z
      .number()
      .positive()
      .max(LIMITS.temperature)
      .default(0.2)
      .describe("The most that is added to the stage's temperature"),
  }),
  state: (): Memory<number> => ({}),
  hooks: {
    async rollout(tasks, { options: { rise, maxRise }, state, settings, measure }, next) {
      const temperatures = tasks.map(
        (task) => settings.temperature + Math.min(rise * (state[keyOf(task)] ?? 0), maxRise),
      );
      measure('temperature', mean(temperatures));
      return next(tasks.map((task, i) => withSampling(task, { temperature: temperatures[i] })));
    },
    async observe(groups, { state }, next) {
      for (const { key, rate } of passRates(groups)) if (rate === 1) remember(state, key, (state[key] ?? 0) + 1);
      forgetOldest(state);
      return next(groups);
    },
  },
});
