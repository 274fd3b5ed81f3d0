/** Majority vote at the cost of another strategy. */
import { mean } from '../../../core/statistics.ts';

/** Mean costs that differ by less than this differ only by rounding. */
export const COST_TOLERANCE = 1e-9;

/** A score for each problem. Undefined where the verifier failed. */
export type ProblemScores = (number | undefined)[];

/** Entry k is the mean cost of a problem with k + 1 responses. Each problem pays for its prompt once. */
export function voteCosts(problems: { prompt: number; lengths: number[] }[]): number[] {
  let cost = mean(problems.map(({ prompt }) => prompt));
  return problems[0]!.lengths.map((_, k) => {
    cost += mean(problems.map(({ lengths }) => lengths[k]!));
    return cost;
  });
}

/** How many votes these tokens buy, interpolated linearly between whole numbers of votes. */
export function samplesFor(tokens: number, costs: number[]): number {
  const above = costs.findIndex((cost) => cost >= tokens - COST_TOLERANCE);
  if (above <= 0) return above < 0 ? costs.length : 1;
  const samples = above + (tokens - costs[above - 1]!) / (costs[above]! - costs[above - 1]!);
  return Number(samples.toFixed(6));
}

/** Each problem's score at a fractional number of votes, interpolated between the whole numbers on either side. */
export function mixedScores(samples: number, scoresAt: (samples: number) => ProblemScores): ProblemScores {
  const [fewer, more] = [scoresAt(Math.floor(samples)), scoresAt(Math.ceil(samples))];
  return fewer.map((low, i) => {
    const high = more[i];
    return low === undefined || high === undefined ? undefined : low + (high - low) * (samples % 1);
  });
}
