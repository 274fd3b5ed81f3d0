import { z } from 'zod';
import { defineMethod } from '../../core/interfaces/method.ts';
import type { Group } from '../../core/interfaces/trajectory.ts';
import { LIMITS } from '../../core/recipe/limits.ts';
import { mean } from '../../core/statistics.ts';
import { isCorrect, isGraded, mapTrajectories, withColumn } from '../trajectories.ts';
import { forgetOldest, keyOf, type Memory, passRates, remember } from './memory.ts';

interface Counts {
  correct: number;
  wrong: number;
}

/** The mean of (1 - p)^(k - 1) for p ~ Beta(1 + correct, 1 + wrong): the expected d(pass@k)/dp, divided by k. */
function slope({ correct, wrong }: Counts, k: number): number {
  let product = 1;
  for (let j = 0; j < k - 1; j++) product *= (1 + wrong + j) / (2 + correct + wrong + j);
  return product;
}

export const bbg = defineMethod({
  name: 'bbg',
  summary: 'Weight each prompt by how much it can still improve pass@k, and skip those that can hardly improve it',
  source: {
    paper: 'Bayesian Boundary Gating',
    basis: 'third party',
    notes:
      "The weight is the expected slope of pass@k under a Beta posterior on the prompt's pass rate. Three choices " +
      'are ours: the weight multiplies the advantage; it is scaled so that a prompt whose answers were all wrong has ' +
      'weight 1; and earlier counts decay. It adds nsr, because the prompts with the most weight have no correct ' +
      'answer, and GRPO would give them no advantage.',
  },
  stages: ['rl'],
  parts: () => [{ name: 'nsr', positive: 0.3 }],
  conflicts: { 'dynamic-sampling': 'it discards the groups with no correct answer, which bbg weights most' },
  options: z.strictObject({
    k: z.int().min(2).max(LIMITS.samples).default(16).describe('The k of the pass@k to improve'),
    gate: z.number().min(0).max(1).default(0.01).describe('A prompt of lower weight is not trained on'),
    decay: z.number().min(0).max(1).default(0).describe("Multiplies a prompt's earlier counts at each visit"),
  }),
  state: (): Memory<Counts> => ({}),
  hooks: {
    async observe(groups, { options: { decay }, state }, next) {
      forgetOldest(state);
      for (const { key, group } of passRates(groups)) {
        const { correct = 0, wrong = 0 } = state[key] ?? {};
        const [graded, solved] = [
          group.trajectories.filter(isGraded).length,
          group.trajectories.filter(isCorrect).length,
        ];
        remember(state, key, { correct: decay * correct + solved, wrong: decay * wrong + graded - solved });
      }
      return next(groups);
    },
    async advantage(groups, { options: { k, gate }, state, measure }, next) {
      const weightOf = ({ task }: Group): number => {
        const { correct = 0, wrong = 0 } = state[keyOf(task)] ?? {};
        const weight = slope({ correct, wrong }, k) / slope({ correct: 0, wrong: correct + wrong }, k);
        return weight < gate ? 0 : weight;
      };
      measure('boundaryWeight', mean(groups.map(weightOf)));
      return mapTrajectories(await next(groups), (trajectory, group) => {
        const weight = weightOf(group);
        return withColumn(
          trajectory,
          'advantage',
          trajectory.columns.advantage!.map((value) => value * weight),
        );
      });
    },
  },
});
