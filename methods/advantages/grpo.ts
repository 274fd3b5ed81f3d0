import type { Method } from '../../core/method.ts';
import { mean, standardDeviation } from '../../core/statistics.ts';
import type { Group } from '../../core/trajectory.ts';

const EPSILON = 1e-6;

function standardised(group: Group): Group {
  const rewards = group.trajectories.flatMap(({ reward }) => reward ?? []);
  const [centre, spread] = [mean(rewards), standardDeviation(rewards)];
  // Tested outright: dividing by epsilon would magnify the rounding error of the mean.
  const tied = rewards.every((reward) => reward === rewards[0]);
  const trajectories = group.trajectories.map((trajectory) => {
    const { reward, positions, columns } = trajectory;
    const advantage = tied || reward === undefined ? 0 : (reward - centre) / (spread + EPSILON);
    return { ...trajectory, columns: { ...columns, advantage: positions.map(() => advantage) } };
  });
  return { ...group, trajectories };
}

export async function groupAdvantages(groups: Group[]): Promise<Group[]> {
  return groups.map(standardised);
}

export const grpo: Method = {
  name: 'grpo',
  summary: "Each answer's advantage is its reward, standardised within its prompt's group",
  stages: ['rl'],
  replaces: ['advantage'],
  hooks: { advantage: groupAdvantages },
};
