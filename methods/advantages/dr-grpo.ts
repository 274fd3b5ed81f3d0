import { defineMethod } from '../../core/interfaces/method.ts';
import type { Group } from '../../core/interfaces/trajectory.ts';
import { mean } from '../../core/statistics.ts';
import { rewardsOf, withAdvantages } from '../trajectories.ts';
import { areTied } from './grpo.ts';

/** Subtracts the group's mean. Equal rewards give exactly zero, with no rounding error from the mean. */
export function centred(group: Group): (reward: number) => number {
  const rewards = rewardsOf(group);
  const centre = areTied(rewards) ? rewards[0]! : mean(rewards);
  return (reward) => reward - centre;
}

export const drGrpo = defineMethod({
  name: 'dr-grpo',
  summary:
    'GRPO without its difficulty and length biases: rewards are centred but not scaled, and the loss is divided ' +
    'by a constant',
  source: { paper: 'Dr. GRPO', basis: 'a framework' },
  stages: ['rl'],
  needs: ['groups'],
  parts: () => ['constant-mean'],
  replaces: ['advantage'],
  hooks: { advantage: async (groups) => withAdvantages(groups, centred) },
});
