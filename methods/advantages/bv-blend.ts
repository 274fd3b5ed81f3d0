import { z } from 'zod';
import { defineMethod } from '../../core/interfaces/method.ts';
import type { Group } from '../../core/interfaces/trajectory.ts';
import { LIMITS } from '../../core/recipe/limits.ts';
import { mean, standardDeviation } from '../../core/statistics.ts';
import { rewardsOf, withAdvantages } from '../trajectories.ts';
import { areTied } from './grpo.ts';

/** Moving averages over a cluster's steps: of the reward, of its square, and of the number of rewards in a step. */
interface Moments {
  first: number;
  second: number;
  count: number;
}

/** Assumed for a cluster on its first step. 0.25 is the largest variance that rewards of 0 and 1 can have. */
const PRIOR = { variance: 0.25, count: 8 };
const EPSILON = 1e-8;
const LARGEST_ADVANTAGE = 5;

/**
 * Standardises by a blend of the group's statistics and the cluster's. The cluster's weight falls as the standard error
 * of its mean rises.
 */
function blendedAdvantage(
  rewards: number[],
  past: Moments | undefined,
  temperature: number,
): (reward: number) => number {
  const variance = past ? Math.max(0, past.second - past.first ** 2) : 0;
  const clusterWeight = past ? Math.exp(-Math.sqrt(variance / (past.count + 1)) / temperature) : 0;
  const groupMean = areTied(rewards) ? rewards[0]! : mean(rewards);
  const centre = groupMean + clusterWeight * ((past?.first ?? 0) - groupMean);
  const spread = Math.sqrt(clusterWeight * variance + (1 - clusterWeight) * standardDeviation(rewards) ** 2);
  return (reward) => Math.max(-LARGEST_ADVANTAGE, Math.min(LARGEST_ADVANTAGE, (reward - centre) / (spread + EPSILON)));
}

function updatedMoments(past: Moments | undefined, rewards: number[], rate: number): Moments {
  const first = mean(rewards);
  if (!past) return { first, second: first ** 2 + PRIOR.variance, count: PRIOR.count };
  const moved = (from: number, to: number): number => from + rate * (to - from);
  return {
    first: moved(past.first, first),
    second: moved(past.second, mean(rewards.map((reward) => reward ** 2))),
    count: moved(past.count, rewards.length),
  };
}

export const bvBlend = defineMethod({
  name: 'bv-blend',
  summary:
    "Blend a group's mean and standard deviation with those of similar prompts' past rewards, so that " +
    'zero-variance groups give a gradient too',
  source: {
    paper: 'BV-Blend, arXiv 2606.28707',
    basis: 'third party',
    notes:
      'Prompts are clustered by dataset, data column and rlve level, not by k-means on embeddings. Advantages are ' +
      'clipped to ±5.',
  },
  stages: ['rl'],
  options: z.strictObject({
    column: z.string().default('cluster').describe("The data column that names a task's cluster, if it has one"),
    rate: z.number().positive().max(1).default(0.9).describe("The newest step's weight in a cluster's averages"),
    temperature: z
      .number()
      .positive()
      .max(LIMITS.temperature)
      .default(0.1)
      .describe('A higher value gives more weight to a cluster whose past rewards are uncertain'),
  }),
  needs: ['groups'],
  replaces: ['advantage'],
  conflicts: { 'dynamic-sampling': 'dynamic sampling discards the groups with equal rewards, which bv-blend is for' },
  state: (): Record<string, Moments> => ({}),
  hooks: {
    async advantage(groups, { options: { column, rate, temperature }, state }) {
      const clusterOf = ({ task, notes }: Group): string =>
        JSON.stringify([task.source, notes?.level, task.row[column]]);
      const credited = withAdvantages(groups, (group) =>
        blendedAdvantage(rewardsOf(group), state[clusterOf(group)], temperature),
      );
      for (const cluster of new Set(groups.map(clusterOf))) {
        const rewards = groups.filter((group) => clusterOf(group) === cluster).flatMap(rewardsOf);
        if (rewards.length > 0) state[cluster] = updatedMoments(state[cluster], rewards, rate);
      }
      return credited;
    },
  },
});
