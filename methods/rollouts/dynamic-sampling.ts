import { z } from 'zod';
import { defineMethod } from '../../core/interfaces/method.ts';
import type { Group } from '../../core/interfaces/trajectory.ts';
import { LIMITS } from '../../core/recipe/limits.ts';
import { isGraded } from '../trajectories.ts';

/** Compares the verifier's scores, not the final rewards: with a length penalty, hardly any group would be tied. */
const isTied = ({ trajectories }: Group): boolean =>
  new Set(trajectories.filter(isGraded).map(({ verdict }) => verdict?.reward)).size < 2;

export const dynamicSampling = defineMethod({
  name: 'dynamic-sampling',
  summary: 'Discard groups whose answers all score the same, and sample more prompts until the batch is full',
  source: {
    paper: 'DAPO',
    basis: 'a framework',
    notes: 'Each round takes a whole batch of prompts. When the rounds run out, the step trains on the groups it has.',
  },
  stages: ['rl'],
  needs: ['groups'],
  surrounds: ['rollout'],
  options: z.strictObject({
    maxRounds: z
      .int()
      .min(1)
      .max(LIMITS.repeats)
      .default(10)
      .describe('The most batches of prompts that one step samples'),
  }),
  hooks: {
    async rollout(tasks, { options, select, measure }, next) {
      const groups: Group[] = [];
      let [kept, rounds] = [0, 0];
      for (; kept < tasks.length && rounds < options.maxRounds; rounds++) {
        for (const group of await next(rounds === 0 ? tasks : await select(tasks.length))) {
          const discarded = group.discarded ?? (isTied(group) ? 'tied' : kept < tasks.length ? undefined : 'surplus');
          if (discarded === undefined) kept += 1;
          groups.push({ ...group, discarded });
        }
      }
      measure('samplingRounds', rounds);
      measure('keptGroups', kept);
      return groups;
    },
  },
});
