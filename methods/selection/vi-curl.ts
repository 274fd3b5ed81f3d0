import { z } from 'zod';
import { defineMethod } from '../../core/interfaces/method.ts';
import type { Group } from '../../core/interfaces/trajectory.ts';
import { mean } from '../../core/statistics.ts';

const entropyOf = ({ trajectories }: Group): number => mean(trajectories.map(({ columns }) => mean(columns.entropy!)));

export const viCurl = defineMethod({
  name: 'vi-curl',
  summary: 'Train on the prompts that the model is most confident about, and widen that share until it is all of them',
  source: {
    paper: 'VI-CuRL',
    basis: 'abstract',
    notes:
      'Measuring confidence by low mean token entropy is our choice, and so is the linear schedule. Verdicts are ' +
      'not used.',
  },
  stages: ['rl'],
  options: z.strictObject({
    start: z.number().positive().max(1).default(0.2).describe("The share of the first step's groups that is kept"),
    until: z.number().positive().max(1).default(1).describe('The share of the stage after which all are kept'),
  }),
  hooks: {
    async rollout(tasks, { options: { start, until }, step, steps, measure }, next) {
      const share = start + (1 - start) * Math.min(1, (step - 1) / Math.max(1, until * (steps - 1)));
      measure('confidentShare', share);
      const groups = await next(tasks);
      const ranked = groups
        .filter(({ discarded }) => discarded === undefined)
        .sort((a, b) => entropyOf(a) - entropyOf(b));
      const unsure = new Set(ranked.slice(Math.max(1, Math.round(share * ranked.length))));
      return groups.map((group) => (unsure.has(group) ? { ...group, discarded: 'low confidence' } : group));
    },
  },
});
