import { mean, sum } from '../../core/statistics.ts';

export interface Match {
  first: number;
  second: number;
  /** The first's share of the win: 1, 0 or a half. */
  score: number;
}

const ROUNDS = 100;

/**
 * Each player's chance to beat one of strength 1, by the minorise-maximise fit of Bradley and Terry's model. Each also
 * draws once with that player, which keeps a strength finite when it has won or lost all its matches.
 */
export function winChances(players: number, matches: readonly Match[]): number[] {
  const records = Array.from({ length: players }, (_, own) =>
    matches.flatMap(({ first, second, score }) => [
      ...(first === own ? [{ rival: second, score }] : []),
      ...(second === own ? [{ rival: first, score: 1 - score }] : []),
    ]),
  );
  let strengths = records.map(() => 1);
  for (let round = 0; round < ROUNDS; round++) {
    const last = strengths;
    strengths = records.map((record, own) => {
      const wins = 0.5 + sum(record.map(({ score }) => score));
      return wins / (1 / (last[own]! + 1) + sum(record.map(({ rival }) => 1 / (last[own]! + last[rival]!))));
    });
  }
  return strengths.map((strength) => strength / (strength + 1));
}

export const centred = (values: readonly number[]): number[] => values.map((value) => value - mean(values));
