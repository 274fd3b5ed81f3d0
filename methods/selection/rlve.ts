import { z } from 'zod';
import { InputError } from '../../core/errors.ts';
import { defineMethod, type TaskSource } from '../../core/interfaces/method.ts';
import type { Assignment } from '../../core/interfaces/trajectory.ts';
import type { Random } from '../../core/random.ts';
import { LIMITS } from '../../core/recipe/limits.ts';
import type { Task } from '../../core/text/task.ts';
import { isCorrect, isGraded } from '../trajectories.ts';
import { passRates } from './memory.ts';

/** How many problems are tried at one level before the level below. */
const MAX_DRAWS = 50;
const MAX_INDEX = 2 ** 31;

/** An environment's highest unlocked level, and the counts of answers at it since its accuracy was last tested. */
interface Progress {
  top: number;
  correct: number;
  total: number;
}

/** A problem at level `highest`, or else at the nearest lower level that has one which fits maxLength. */
function problemOf(source: TaskSource, highest: number, random: Random): { task: Task; level: number } {
  for (let level = highest; level >= 0; level--) {
    for (let draw = 0; draw < MAX_DRAWS; draw++) {
      const task = source.generate(level, random.integer(0, MAX_INDEX));
      if (task) return { task, level };
    }
  }
  throw new InputError(`rlve: no problem of ${source.name} leaves room for an answer. Raise the stage's maxLength.`);
}

export const rlve = defineMethod({
  name: 'rlve',
  summary: 'Generate problems from a window of difficulty levels, which moves up when its top level is mastered',
  source: {
    paper: 'RLVE',
    basis: "authors' code",
    notes:
      "The window stops at an environment's highest level, or the highest that fits maxLength. Problems come straight " +
      'from the generator, so curation does not apply; they are never of the test or validation split. The paper adds dynamic-sampling.',
  },
  stages: ['rl'],
  needs: ['environment'],
  replaces: ['selector'],
  options: z.strictObject({
    start: z
      .int()
      .min(0)
      .max(LIMITS.difficulty)
      .default(0)
      .describe("The top level at the start. The dataset's difficulty setting is not used"),
    window: z
      .int()
      .min(1)
      .max(LIMITS.difficulty)
      .default(4)
      .describe('How many levels are drawn from, the top one included'),
    threshold: z.number().min(0).max(1).default(0.9).describe('The accuracy at the top level that unlocks the next'),
    prompts: z
      .int()
      .min(1)
      .max(LIMITS.problems)
      .default(8)
      .describe("How many prompts' answers that accuracy is measured on"),
  }),
  state: (): Record<number, Progress> => ({}),
  hooks: {
    async selector(count, { environments, options, state, random, measure }) {
      const draws = random('rlve');
      const tops = environments.map((source, i) => problemOf(source, state[i]?.top ?? options.start, draws).level);
      measure('difficulty', Math.max(...tops));
      return Array.from({ length: count }, (): Assignment => {
        const environment = draws.integer(0, environments.length - 1);
        const top = tops[environment]!;
        const wanted = draws.integer(Math.max(0, top - options.window + 1), top);
        const { task, level } = problemOf(environments[environment]!, wanted, draws);
        return { ...task, notes: { environment, level } };
      });
    },
    async observe(groups, { options, state, settings }, next) {
      for (const { group } of passRates(groups)) {
        const { environment, level } = group.notes ?? {};
        if (environment === undefined) continue;
        state[environment] ??= { top: options.start, correct: 0, total: 0 };
        const progress = state[environment];
        if (level !== progress.top) continue;
        progress.correct += group.trajectories.filter(isCorrect).length;
        progress.total += group.trajectories.filter(isGraded).length;
      }
      for (const progress of Object.values(state)) {
        if (progress.total < options.prompts * settings.samples) continue;
        if (progress.correct / progress.total >= options.threshold) progress.top += 1;
        Object.assign(progress, { correct: 0, total: 0 });
      }
      return next(groups);
    },
  },
});
