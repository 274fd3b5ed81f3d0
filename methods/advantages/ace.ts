import { z } from 'zod';
import { defineMethod } from '../../core/interfaces/method.ts';
import type { Trajectory } from '../../core/interfaces/trajectory.ts';
import { LIMITS } from '../../core/recipe/limits.ts';
import { mean, softplus } from '../../core/statistics.ts';
import { IGNORES_ADVANTAGE } from '../losses/ppo-clip.ts';
import { isCorrect, mapTrajectories, trajectoriesOf, withColumn } from '../trajectories.ts';

const isPenalised = (own: Trajectory): boolean => !isCorrect(own) && mean(own.columns.advantage!) < 0;

export const ace = defineMethod({
  name: 'ace',
  summary: 'Penalise a wrong answer more, the likelier training has made it than it was when the stage began',
  source: {
    paper: 'ACE, arXiv 2602.21420',
    basis: 'abstract',
    notes: "The factor, 1 + strength x softplus(the tokens' mean log ratio), is not checked against the paper.",
  },
  stages: ['rl'],
  options: z.strictObject({
    strength: z.number().positive().max(LIMITS.coefficient).default(1).describe('Scales the extra penalty'),
  }),
  surrounds: ['advantage'],
  conflicts: IGNORES_ADVANTAGE,
  hooks: {
    async advantage(groups, { options: { strength }, score }, next) {
      const credited = await next(groups);
      const wrong = trajectoriesOf(credited).filter(isPenalised);
      const [now, then] = [await score(wrong), await score(wrong, { model: 'reference' })];
      const shifts = new Map(wrong.map((own, i) => [own, mean(now[i]!.logprobs) - mean(then[i]!.logprobs)]));
      return mapTrajectories(credited, (own) => {
        if (!shifts.has(own)) return own;
        const factor = 1 + strength * softplus(shifts.get(own)!);
        const scaled = own.columns.advantage!.map((advantage) => advantage * factor);
        return withColumn(own, 'advantage', scaled);
      });
    },
  },
});
