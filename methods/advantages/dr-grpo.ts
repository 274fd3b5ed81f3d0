import { defineMethod } from '../../core/interfaces/method.ts';
import type { Group } from '../../core/interfaces/trajectory.ts';
import { mean } from '../../core/statistics.ts';
import { rewardsOf, withAdvantages } from '../trajectories.ts';
import { areTied } from './grpo.ts';

export function centred(group: Group): (reward: number) => number {
  const rewards = rewardsOf(group);
  const centre = areTied(rewards) ? rewards[0]! : mean(rewards);
  return (reward) => reward - centre;
}

export const drGrpo = defineMethod({
  name: 'dr-grpo',
  summary:
    'GRPO without its biases of difficulty and length: rewards are only centred, and the denominator is constant',
  source: { paper: 'Dr. GRPO', basis: 'a framework' },
  stages: ['rl'],
  needs: ['groups'],
  parts: () => ['constant-mean'],
  replaces: ['advantage'],
  hooks: { advantage: async (groups) => withAdvantages(groups, centred) },
});
