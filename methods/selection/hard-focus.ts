import { z } from 'zod';
import { defineMethod } from '../../core/interfaces/method.ts';
import { LIMITS } from '../../core/recipe/limits.ts';
import { nextInEpoch } from '../base-hooks.ts';
import { withSampling } from '../trajectories.ts';
import { type Memory, passRates, tasksAt } from './memory.ts';

const SAMPLES_FACTOR = 8;

const schema = z.strictObject({
  survey: z
    .number()
    .gt(0)
    .lt(1)
    .default(0.25)
    .describe('The share of the steps, at the start, that train on all prompts and measure their pass rates'),
  sizes: z
    .array(z.int().min(1).max(LIMITS.problems))
    .min(1)
    .default([72, 50, 25])
    .describe('How many prompts each later phase keeps. The phases are equally long'),
  samples: z
    .int()
    .min(2)
    .max(LIMITS.samples)
    .optional()
    .describe(`Answers to each kept prompt (default: ${SAMPLES_FACTOR} times the stage's)`),
  unsolved: z
    .number()
    .min(0)
    .max(1)
    .default(0.25)
    .describe('The largest share of the kept prompts that may have no correct answer'),
});

/** The index into `sizes` of a step's phase, or -1 during the survey. */
function phaseOf(step: number, steps: number, { survey, sizes }: z.infer<typeof schema>): number {
  const surveyed = Math.ceil(survey * steps);
  if (step <= surveyed) return -1;
  return Math.min(sizes.length - 1, Math.floor(((step - surveyed - 1) * sizes.length) / Math.max(1, steps - surveyed)));
}

/** Prompts by pass rate, hardest first. Unsolved prompts give no gradient, so all but `cap` of them go last. */
function ranked(rates: Memory<number>, cap: number): string[] {
  const keys = Object.keys(rates).sort((a, b) => rates[a]! - rates[b]! || (a < b ? -1 : 1));
  const unsolved = keys.filter((key) => rates[key] === 0);
  return [...unsolved.slice(0, cap), ...keys.slice(unsolved.length), ...unsolved.slice(cap)];
}

export const hardFocus = defineMethod({
  name: 'hard-focus',
  summary: 'After a broad start, train on a shrinking set of the hardest prompts, with many more answers to each',
  source: {
    paper: 'DRIVE (arXiv 2511.06307)',
    basis: 'third party',
    notes: 'Measuring difficulty during the first training steps, and the cap on unsolved prompts, are ours.',
  },
  stages: ['rl'],
  needs: ['groups'],
  replaces: ['selector'],
  options: schema,
  refuses: ({ sizes }) =>
    sizes.some((size, i) => size > sizes[i - 1]!)
      ? 'each phase keeps some prompts of the one before, so sizes cannot grow. List them from the largest.'
      : undefined,
  state: (): Memory<number> => ({}),
  hooks: {
    async selector(count, context) {
      const { options, state, step, steps, settings, tasks, random } = context;
      const kept = phaseOf(step, steps, options) < 0 ? [] : tasksAt(Object.keys(state), tasks);
      if (kept.length === 0) return nextInEpoch(count, context);
      const { samples = SAMPLES_FACTOR * settings.samples } = options;
      const chosen = random('hard-focus').shuffled(kept).slice(0, count);
      return chosen.map((task) => withSampling(task, { samples }));
    },
    async observe(groups, { options, state, step, steps }, next) {
      const admitsNewPrompts = phaseOf(step, steps, options) < 0 || Object.keys(state).length === 0;
      for (const { key, rate } of passRates(groups)) if (admitsNewPrompts || key in state) state[key] = rate;
      const size = options.sizes[Math.max(0, phaseOf(step + 1, steps, options))]!;
      for (const key of ranked(state, Math.floor(options.unsolved * size)).slice(size)) delete state[key];
      return next(groups);
    },
  },
});
