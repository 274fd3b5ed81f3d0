/** Options and scoring shared by the methods that evaluate the model during training. */
import { z } from 'zod';
import type { StepContext } from '../../core/interfaces/method.ts';
import type { Group, Trajectory } from '../../core/interfaces/trajectory.ts';
import { LIMITS } from '../../core/recipe/limits.ts';
import { mean } from '../../core/statistics.ts';
import { isCorrect, isGraded } from '../trajectories.ts';

const DEFAULT_CHECKS = 10;

export const checkOptions = {
  every: z.int().positive().max(LIMITS.steps).optional().describe('Steps between checks (default: ten checks in all)'),
  limit: z.int().positive().max(LIMITS.problems).default(128).describe('At most this many validation problems'),
  samples: z.int().positive().max(LIMITS.samples).default(4).describe('Answers per problem'),
  temperature: z.number().min(0).max(LIMITS.temperature).optional().describe("Default: the stage's"),
};

export const isCheckStep = ({ step, steps }: StepContext, every = Math.ceil(steps / DEFAULT_CHECKS)): boolean =>
  step % every === 0 || step === steps;

/** As in an evaluate stage, a truncated answer counts as wrong. */
export const isSolution = (trajectory: Trajectory): boolean => isCorrect(trajectory) && trajectory.stop === 'stop';

/** pass@1, averaged over problems. Answers on which the verifier failed are left out. */
export function accuracyOf(groups: readonly Group[]): number {
  const graded = groups.map(({ trajectories }) => trajectories.filter(isGraded)).filter(({ length }) => length > 0);
  return mean(graded.map((answers) => mean(answers.map((trajectory) => Number(isSolution(trajectory))))));
}
