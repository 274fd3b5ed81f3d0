/** Ranks players from pairwise matches. In reasoning-arena, the players are a group's answers. */
import { mean, sum } from '../../core/statistics.ts';

export interface Match {
  first: number;
  second: number;
  /** 1 if `first` won, 0 if `second` won, and 0.5 for a draw. */
  score: number;
}

const ITERATIONS = 100;

/**
 * Fits the Bradley-Terry model by minorise-maximise iterations, and returns each player's chance of beating an
 * imaginary player of strength 1. Every player is also given one draw against that player. This prior keeps the
 * strength finite for a player who has won or lost every match.
 */
export function winChances(players: number, matches: readonly Match[]): number[] {
  const records = Array.from({ length: players }, (_, player) =>
    matches.flatMap(({ first, second, score }) => [
      ...(first === player ? [{ rival: second, score }] : []),
      ...(second === player ? [{ rival: first, score: 1 - score }] : []),
    ]),
  );
  let strengths = records.map(() => 1);
  for (let round = 0; round < ITERATIONS; round++) {
    const last = strengths;
    strengths = records.map((record, player) => {
      const wins = 0.5 + sum(record.map(({ score }) => score));
      return wins / (1 / (last[player]! + 1) + sum(record.map(({ rival }) => 1 / (last[player]! + last[rival]!))));
    });
  }
  return strengths.map((strength) => strength / (strength + 1));
}

export const centred = (values: readonly number[]): number[] => values.map((value) => value - mean(values));
