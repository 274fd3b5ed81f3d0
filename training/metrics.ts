import type { Group } from '../core/interfaces/trajectory.ts';
import type { Metrics } from '../core/runs/records.ts';
import { mean, standardDeviation } from '../core/statistics.ts';
import { rewardsOf, tokenCount, trajectoriesOf } from '../methods/trajectories.ts';
import { solving } from '../methods/verification/terms.ts';

/** What a step's collecting shows, before any update. Discarded groups count, but carry no `signal`. A given prefix counts in `length`. */
export function collectedMetrics(collected: readonly Group[]): Metrics {
  const groups = solving(collected);
  const all = trajectoriesOf(groups);
  const sizes = {
    sequences: all.length,
    tokens: tokenCount(all),
    length: mean(all.map(({ tokens, promptLength }) => tokens.length - promptLength)),
  };
  const verdicts = all.flatMap(({ verdict }) => verdict ?? []);
  if (verdicts.length === 0) return sizes;
  const graded = verdicts.filter(({ verdict }) => verdict !== 'error');
  const judged = verdicts.filter((verdict) => verdict.judged).length;
  const comparable = groups.filter(({ trajectories }) => trajectories.length > 1);
  return {
    ...sizes,
    reward: mean(groups.flatMap(rewardsOf)),
    rewardStd: standardDeviation(groups.flatMap(rewardsOf)),
    correct: mean(graded.map(({ verdict }) => Number(verdict === 'correct'))),
    signal: mean(
      comparable.map((group) => Number(group.discarded === undefined && new Set(rewardsOf(group)).size > 1)),
    ),
    cutOff: mean(all.map(({ stop }) => Number(stop === 'length'))),
    entropy: mean(all.flatMap(({ columns }) => columns.entropy ?? [])),
    errors: verdicts.length - graded.length,
    timed: verdicts.filter((verdict) => verdict.timed).length,
    ...(judged > 0 && { judged }),
  };
}
