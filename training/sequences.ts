/** Between trajectories and the engine's sequences, whose targets are the trained tokens and then the alternatives. */
import type { Scores, Sequence } from '../core/interfaces/engine.ts';
import type { LossValue, TokenScores } from '../core/interfaces/method.ts';
import type { Trajectory } from '../core/interfaces/trajectory.ts';

export function sequenceOf({ tokens, positions, temperature, promptLength, alternatives = [] }: Trajectory): Sequence {
  const perTarget = (values: number[]): number[] => [
    ...values,
    ...alternatives.flatMap((others, i) => others.map(() => values[i]!)),
  ];
  return {
    tokens,
    positions: perTarget(positions),
    targets: [...positions.map((position) => tokens[position]!), ...alternatives.flat()],
    temperature: typeof temperature === 'number' ? temperature : perTarget(temperature),
    sharedPrefix: promptLength,
  };
}

export function tokenScoresOf({ positions, alternatives }: Trajectory, scores: Scores): TokenScores {
  if (!alternatives) return scores;
  const { length } = positions;
  let next = length;
  return {
    logprobs: scores.logprobs.slice(0, length),
    entropies: scores.entropies.slice(0, length),
    top: scores.top?.slice(0, length),
    alternatives: alternatives.map((others) => others.map(() => scores.logprobs[next++]!)),
  };
}

export function targetWeights({ alternatives = [] }: Trajectory, { weights, alternativeWeights }: LossValue): number[] {
  return [...weights, ...alternatives.flatMap((others, i) => others.map((_, j) => alternativeWeights?.[i]?.[j] ?? 0))];
}
