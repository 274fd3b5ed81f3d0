import { z } from 'zod';
import { defineMethod } from '../../core/interfaces/method.ts';
import type { Group, Trajectory } from '../../core/interfaces/trajectory.ts';
import { LIMITS } from '../../core/recipe/limits.ts';
import { tasksPerStep } from '../../core/runs/plan.ts';
import {
  filterTrajectories,
  forReplay,
  isCorrect,
  isGraded,
  isReplayable,
  responseOf,
  trajectoriesOf,
  updateOf,
} from '../trajectories.ts';

/** A group's shortest correct answers and its longest wrong ones. */
function priorityOf({ trajectories }: Group, share: number): Trajectory[] {
  const shortestFirst = trajectories.toSorted((a, b) => responseOf(a).length - responseOf(b).length);
  const first = (answers: Trajectory[]) => answers.slice(0, Math.max(1, Math.round(share * answers.length)));
  return [
    ...first(shortestFirst.filter(isCorrect)),
    ...first(shortestFirst.filter((trajectory) => !isCorrect(trajectory)).reverse()),
  ];
}

export const rorecomp = defineMethod({
  name: 'rorecomp',
  summary: 'Train first on short correct and long wrong answers, for brevity. The rest wait for an occasional update',
  source: {
    paper: 'RoRecomp',
    basis: 'abstract',
    notes:
      'The defaults are not checked against the paper. Each full buffer is trained on with some probability (see ' +
      'lastChance), and otherwise dropped.',
  },
  stages: ['rl'],
  options: z.strictObject({
    share: z
      .number()
      .positive()
      .max(1)
      .default(0.8)
      .describe("The share of a group's correct answers, and of its wrong ones, that is trained on at once"),
    buffer: z
      .int()
      .positive()
      .max(LIMITS.batch)
      .optional()
      .describe('How many deferred answers make up an extra update (default: prompts x samples)'),
    lastChance: z
      .number()
      .min(0)
      .max(1)
      .default(0.2)
      .describe('The probability of that update at the last step. It falls from 1 on a cosine schedule'),
  }),
  state: () => ({ waiting: [] as Trajectory[] }),
  hooks: {
    async batcher(groups, { options, state, settings, step, steps, random }, next) {
      const graded = filterTrajectories(groups, isGraded);
      const priority = new Set(graded.flatMap((group) => priorityOf(group, options.share)));
      const others = trajectoriesOf(graded).filter((trajectory) => !priority.has(trajectory));
      state.waiting.push(...others.filter(isReplayable).map(forReplay));

      const updates = [...(await next(filterTrajectories(graded, (trajectory) => priority.has(trajectory))))];
      const size = options.buffer ?? tasksPerStep(settings) * settings.samples;
      const decay = (1 - Math.cos((Math.PI * (step - 1)) / Math.max(1, steps - 1))) / 2;
      const draws = random('rorecomp');
      while (state.waiting.length >= size) {
        const oldest = state.waiting.splice(0, size);
        if (draws.uniform() < 1 - decay * (1 - options.lastChance)) updates.push(updateOf(oldest));
      }
      return updates;
    },
  },
});
