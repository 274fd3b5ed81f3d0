import { z } from 'zod';
import { defineMethod } from '../../core/interfaces/method.ts';
import type { Group, Trajectory } from '../../core/interfaces/trajectory.ts';
import { LIMITS } from '../../core/recipe/limits.ts';
import {
  forReplay,
  isCorrect,
  isGraded,
  isReplayable,
  keeping,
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
    ...first(shortestFirst.filter((own) => !isCorrect(own)).reverse()),
  ];
}

export const rorecomp = defineMethod({
  name: 'rorecomp',
  summary: 'Train first on short correct and long wrong answers, for brevity. The rest wait for an occasional update',
  source: {
    paper: 'RoRecomp',
    basis: 'abstract',
    notes: 'The defaults are not checked against the paper. A full buffer whose update is not drawn is dropped.',
  },
  stages: ['rl'],
  options: z.strictObject({
    share: z
      .number()
      .positive()
      .max(1)
      .default(0.8)
      .describe("Of a group's correct and wrong answers, trained at once"),
    buffer: z
      .int()
      .positive()
      .max(LIMITS.batch)
      .optional()
      .describe('Waiting answers that make an update (default: prompts x samples)'),
    lastChance: z
      .number()
      .min(0)
      .max(1)
      .default(0.2)
      .describe("That update's chance falls from 1 to this, on a cosine"),
  }),
  state: () => ({ waiting: [] as Trajectory[] }),
  hooks: {
    async batcher(groups, { options, state, settings, step, steps, random }, next) {
      const graded = keeping(groups, isGraded);
      const priority = new Set(graded.flatMap((group) => priorityOf(group, options.share)));
      const others = trajectoriesOf(graded).filter((own) => !priority.has(own));
      state.waiting.push(...others.filter(isReplayable).map(forReplay));

      const updates = [...(await next(keeping(graded, (own) => priority.has(own))))];
      const size = options.buffer ?? (settings.kind === 'rl' ? settings.prompts : 1) * settings.samples;
      const fall = (1 - Math.cos((Math.PI * (step - 1)) / Math.max(1, steps - 1))) / 2;
      const coin = random('rorecomp');
      while (state.waiting.length >= size) {
        const oldest = state.waiting.splice(0, size);
        if (coin.uniform() < 1 - fall * (1 - options.lastChance)) updates.push(updateOf(oldest));
      }
      return updates;
    },
  },
});
