import { z } from 'zod';
import { defineMethod, type Update } from '../../core/interfaces/method.ts';
import type { Trajectory } from '../../core/interfaces/trajectory.ts';
import type { Random } from '../../core/random.ts';
import { LIMITS } from '../../core/recipe/limits.ts';
import { advantageSize, forReplay, hasAdvantage, isGraded, isReplayable, trajectoriesOf } from '../trajectories.ts';

/** Without replacement, in proportion to the advantage's size: the first to arrive in a race of exponential times. */
function drawn(pool: Trajectory[], count: number, random: Random): Trajectory[] {
  const raced = pool.map((own) => ({ own, time: -Math.log(random.uniform()) / advantageSize(own) }));
  return raced
    .sort((a, b) => a.time - b.time)
    .slice(0, count)
    .map(({ own }) => own);
}

/** Deals the answers out among the terms that are under the stage's own loss. */
function joined(updates: Update[], replayed: Trajectory[]): Update[] {
  const hosts = updates.flat().filter((term) => !term.loss);
  return updates.map((update) =>
    update.map((term) => {
      const seat = hosts.indexOf(term);
      return { ...term, trajectories: [...term.trajectories, ...replayed.filter((_, i) => i % hosts.length === seat)] };
    }),
  );
}

export const rolloutReplay = defineMethod({
  name: 'rollout-replay',
  summary: "Add recent answers with large advantages to each step's fresh ones, to learn more from every sample",
  source: {
    paper: 'Rollout-level replay, arXiv 2606.04560',
    basis: 'abstract',
    notes: "Answers are drawn in proportion to their advantage's size, keep it, and are clipped against their sampler.",
  },
  stages: ['rl'],
  options: z.strictObject({
    ratio: z.number().positive().max(LIMITS.repeats).default(0.5).describe('Replayed answers per fresh one'),
    maxAge: z.int().positive().max(LIMITS.steps).default(10).describe('Steps for which an answer may be replayed'),
  }),
  state: () => ({ recentSteps: [] as Trajectory[][] }),
  hooks: {
    async batcher(groups, { options: { ratio, maxAge }, state, random, measure }, next) {
      const fresh = trajectoriesOf(groups).filter(isGraded);
      const replayed = drawn(state.recentSteps.flat(), Math.round(ratio * fresh.length), random('rollout-replay'));
      const stored = fresh.filter(hasAdvantage).filter(isReplayable).map(forReplay);
      state.recentSteps = [...state.recentSteps, stored].slice(-maxAge);
      measure('replayedAnswers', replayed.length);
      return joined(await next(groups), replayed);
    },
  },
});
