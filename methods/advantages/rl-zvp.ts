import { z } from 'zod';
import { defineMethod } from '../../core/interfaces/method.ts';
import type { Trajectory } from '../../core/interfaces/trajectory.ts';
import { LIMITS } from '../../core/recipe/limits.ts';
import { IGNORES_ADVANTAGE } from '../losses/ppo-clip.ts';
import { isCorrect, rewardsOf, withAdvantages } from '../trajectories.ts';
import { areTied } from './grpo.ts';

const BOTH_HANDLE_EQUAL_REWARDS = 'both decide what a group with equal rewards teaches';

/**
 * Gives each token of a correct answer +scale x entropy, and each of a wrong one -scale x (highest entropy - entropy).
 * This is added to the existing advantage, which in a zero-variance group is zero unless a distillation method set it.
 */
function entropyAdvantages(trajectory: Trajectory, scale: number): number[] {
  const { advantage, entropy } = trajectory.columns;
  if (!entropy) return advantage!;
  const highest = entropy.reduce((a, b) => Math.max(a, b), 0);
  return entropy.map((value, t) => advantage![t]! + scale * (isCorrect(trajectory) ? value : value - highest));
}

export const rlZvp = defineMethod({
  name: 'rl-zvp',
  summary:
    "Learn from zero-variance groups too: reward a correct answer's high-entropy tokens, and penalise a wrong " +
    "answer's low-entropy ones",
  source: {
    paper: 'RL-ZVP, arXiv 2509.21880',
    basis: 'paper',
    notes:
      'The verdict decides the sign. The default scale is not checked against the paper, which also uses ' +
      'clip-higher.',
  },
  stages: ['rl'],
  options: z.strictObject({
    scale: z.number().positive().max(LIMITS.coefficient).default(0.1).describe('Advantage per nat of entropy'),
  }),
  needs: ['groups'],
  conflicts: {
    'dynamic-sampling': 'dynamic sampling discards the groups with equal rewards, which are all that rl-zvp acts on',
    ...Object.fromEntries(
      ['nsr', 'noise-correction', 'bv-blend', 'reinforce++'].map((name) => [name, BOTH_HANDLE_EQUAL_REWARDS]),
    ),
    ...IGNORES_ADVANTAGE,
  },
  hooks: {
    advantage: async (groups, { options: { scale } }, next) =>
      (await next(groups)).flatMap((group) =>
        areTied(rewardsOf(group))
          ? withAdvantages([group], () => (_, trajectory) => entropyAdvantages(trajectory, scale))
          : group,
      ),
  },
});
