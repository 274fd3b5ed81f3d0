import { z } from 'zod';
import { defineMethod } from '../../core/interfaces/method.ts';
import type { Trajectory } from '../../core/interfaces/trajectory.ts';
import { LIMITS } from '../../core/recipe/limits.ts';
import { mean } from '../../core/statistics.ts';
import { mapTrajectories, trajectoriesOf, withColumn, withLogprobs } from '../trajectories.ts';

const gapsOf = ({ columns }: Trajectory): number[] => columns.teacher!.map((own, i) => own - columns.sampler![i]!);

function discounted(values: readonly number[], discount: number): number[] {
  const sums = [...values];
  for (let i = sums.length - 2; i >= 0; i--) sums[i]! += discount * sums[i + 1]!;
  return sums;
}

export const onPolicyDistill = defineMethod({
  name: 'on-policy-distill',
  summary: "The student samples, and each token's advantage is the teacher's logprob of it less the student's",
  source: {
    paper: 'On-Policy Distillation (Thinking Machines)',
    basis: "authors' code",
    notes: "It keeps the stage's loss, which at one update per batch has the gradient of the authors' unclipped one.",
  },
  onPolicy: true,
  needs: ['teacher'],
  options: z.strictObject({
    coefficient: z.number().positive().max(LIMITS.coefficient).default(1).describe('Multiplies the logprob gap'),
    discount: z.number().min(0).max(1).default(0).describe("How much of the next token's advantage a token takes"),
    rewardWeight: z
      .number()
      .min(0)
      .max(LIMITS.coefficient)
      .optional()
      .describe(
        "Multiplies the verifier's advantage, which is added (default: 1 in an rl stage, 0 in a distill stage)",
      ),
  }),
  hooks: {
    async advantage(groups, context, next) {
      const { options, settings, measure } = context;
      const { coefficient, discount, rewardWeight = 'declared' in settings ? 0 : 1 } = options;
      const scored = await withLogprobs(await next(groups), 'teacher', context);
      measure('teacherKl', -mean(trajectoriesOf(scored).flatMap(gapsOf)));
      return mapTrajectories(scored, (own) => {
        const taught = discounted(gapsOf(own), discount);
        const added = taught.map((gap, i) => coefficient * gap + rewardWeight * own.columns.advantage![i]!);
        return withColumn(own, 'advantage', added);
      });
    },
  },
});
