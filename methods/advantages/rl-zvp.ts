import { z } from 'zod';
import { defineMethod } from '../../core/interfaces/method.ts';
import type { Trajectory } from '../../core/interfaces/trajectory.ts';
import { LIMITS } from '../../core/recipe/limits.ts';
import { IGNORES_ADVANTAGE } from '../losses/ppo-clip.ts';
import { isCorrect, rewardsOf, withAdvantages } from '../trajectories.ts';
import { areTied } from './grpo.ts';

const TRAINS_TIES = 'both decide what a group with equal rewards teaches';

/** It adds to the advantage, which is zero in a tie unless a teacher has given one. */
function fromEntropy(own: Trajectory, scale: number): number[] {
  const { advantage, entropy } = own.columns;
  if (!entropy) return advantage!;
  const highest = entropy.reduce((a, b) => Math.max(a, b), 0);
  return entropy.map((value, t) => advantage![t]! + scale * (isCorrect(own) ? value : value - highest));
}

export const rlZvp = defineMethod({
  name: 'rl-zvp',
  summary: "Learn from tied groups too: reward a correct answer's unsure tokens, and penalise a wrong one's sure ones",
  source: {
    paper: 'RL-ZVP, arXiv 2509.21880',
    basis: 'paper',
    notes:
      'The verdict gives the sign. The default scale is not checked against the paper, which also has clip-higher.',
  },
  stages: ['rl'],
  options: z.strictObject({
    scale: z.number().positive().max(LIMITS.coefficient).default(0.1).describe('Advantage per nat of entropy'),
  }),
  needs: ['groups'],
  conflicts: {
    'dynamic-sampling': 'dynamic sampling discards the groups with equal rewards, which are all that rl-zvp acts on',
    ...Object.fromEntries(['nsr', 'noise-correction', 'bv-blend', 'reinforce++'].map((name) => [name, TRAINS_TIES])),
    ...IGNORES_ADVANTAGE,
  },
  hooks: {
    advantage: async (groups, { options: { scale } }, next) =>
      (await next(groups)).flatMap((group) =>
        areTied(rewardsOf(group)) ? withAdvantages([group], () => (_, own) => fromEntropy(own, scale)) : group,
      ),
  },
});
