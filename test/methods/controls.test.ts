import { expect, it } from 'vitest';
import { mean } from '../../core/statistics.ts';
import { group, stageWith } from './support.ts';

it('token-budget stops at the step that reaches the budget', async () => {
  const { call } = stageWith([{ name: 'token-budget', tokens: 250 }]);
  const stops = [];
  for (const sampledTokens of [100, 149, 1]) stops.push((await call('control', { sampledTokens })).stop);
  expect(stops).toEqual([undefined, undefined, '250 tokens were sampled']);
});

it('random-reward pays right and wrong answers alike, keeps their verdicts, and gives an error nothing', async () => {
  const groups = [group(Array(2000).fill(1)), group(Array(2000).fill(0)), group([undefined])];
  const [right, wrong, failed] = await stageWith(['random-reward']).call('reward', groups);
  for (const { trajectories } of [right, wrong])
    expect(mean(trajectories.map(({ reward }) => reward))).toBeCloseTo(0.5, 1);
  expect(right.trajectories.every(({ verdict }) => verdict.verdict === 'correct')).toBe(true);
  expect(failed.trajectories[0].reward).toBeUndefined();
});
