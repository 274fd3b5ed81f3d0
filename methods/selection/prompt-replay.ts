import { z } from 'zod';
import { defineMethod } from '../../core/interfaces/method.ts';
import { LIMITS } from '../../core/recipe/limits.ts';
import { isOnPolicy } from '../../core/runs/plan.ts';
import { FRESH_PROBLEMS, forgetOldest, type Memory, passRates, remember, swappedIn, tasksAt } from './memory.ts';

interface Seen {
  rate: number;
  step: number;
  replays: number;
}

/** A pass rate's distance from 0.5. It is rounded, so that 0.3 and 0.7 tie despite floating-point error. */
const fromHalf = ({ rate }: Seen): number => Math.round(Math.abs(rate - 0.5) * 1e9);

/** Closest to a pass rate of 0.5 first, then the harder prompt, then the one replayed less. */
const byPriority = ([keyA, a]: [string, Seen], [keyB, b]: [string, Seen]): number =>
  fromHalf(a) - fromHalf(b) || a.rate - b.rate || a.replays - b.replays || (keyA < keyB ? -1 : 1);

export const promptReplay = defineMethod({
  name: 'prompt-replay',
  summary: 'Fill part of each batch with prompts that were solved about half the time, and sample them anew',
  source: {
    paper: 'Prompt Replay',
    basis: 'third party',
    notes:
      "The defaults are not checked against the paper. The cooldown also applies after a prompt's first use. A " +
      'prompt that is displaced from the batch waits for the next epoch.',
  },
  stages: ['rl'],
  needs: ['groups'],
  conflicts: { rlve: FRESH_PROBLEMS },
  options: z.strictObject({
    share: z.number().positive().max(1).default(0.5).describe('The largest share of a batch that is replayed'),
    cooldown: z.int().min(1).max(LIMITS.steps).default(5).describe("Steps from a prompt's last use to its replay"),
    maxReplays: z.int().min(1).max(LIMITS.steps).default(5).describe('How often one prompt may be replayed'),
    minRate: z.number().min(0).max(1).default(0.24).describe('The lowest pass rate that is replayed'),
    maxRate: z.number().min(0).max(1).default(0.7).describe('The highest pass rate that is replayed'),
  }),
  refuses({ share, minRate, maxRate }, settings) {
    if (minRate > maxRate) return 'minRate is above maxRate, so nothing would be replayed. Lower it.';
    if (!isOnPolicy(settings) || share * settings.prompts >= 1) return undefined;
    return `a share of ${share} of ${settings.prompts} prompts is less than one. Raise share or the stage's prompts.`;
  },
  state: (): Memory<Seen> => ({}),
  hooks: {
    async selector(count, { options, state, step, round, tasks, measure }, next) {
      // Only the first round replays. The state changes after the step, so a later round would pick the same prompts.
      if (round > 0) return next(count);
      const isDue = ({ rate, step: used, replays }: Seen): boolean =>
        rate >= options.minRate &&
        rate <= options.maxRate &&
        step - used >= options.cooldown &&
        replays < options.maxReplays;
      const due = Object.entries(state).filter(([, seen]) => isDue(seen));
      const keys = due.sort(byPriority).map(([key]) => key);
      const chosen = tasksAt(keys.slice(0, Math.floor(options.share * count)), tasks);
      measure('replayedPrompts', chosen.length);
      return swappedIn(
        chosen.map((task) => ({ ...task, notes: { replayed: 1 } })),
        await next(count),
      );
    },
    async observe(groups, { state, step }, next) {
      for (const { key, rate, group } of passRates(groups)) {
        remember(state, key, { rate, step, replays: (state[key]?.replays ?? 0) + (group.notes?.replayed ?? 0) });
      }
      forgetOldest(state);
      return next(groups);
    },
  },
});
