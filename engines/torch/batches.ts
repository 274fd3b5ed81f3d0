/** Sequences and their scores as they cross the pipe. Floats go as base64, since JSON has no NaN. */
import type { Scores, Sequence } from '../../core/engine.ts';

/** The scores of a micro-batch's targets, end to end. */
export interface FlatScores {
  logprobs: string;
  entropies: string;
  topTokens?: number[][];
  topLogprobs?: string;
}

export function encodeFloats(values: number[]): string {
  return Buffer.from(Float32Array.from(values).buffer).toString('base64');
}

function decodeFloats(text: string): number[] {
  return Array.from(new Float32Array(new Uint8Array(Buffer.from(text, 'base64')).buffer));
}

export function scoresOf(flat: FlatScores, sequences: Sequence[]): Scores[] {
  const [logprobs, entropies] = [decodeFloats(flat.logprobs), decodeFloats(flat.entropies)];
  const topLogprobs = decodeFloats(flat.topLogprobs ?? '');
  const top = flat.topTokens?.map((tokens, i) => ({
    tokens,
    logprobs: topLogprobs.slice(i * tokens.length, (i + 1) * tokens.length),
  }));
  let end = 0;
  return sequences.map(({ targets }) => {
    end += targets.length;
    const own = <T>(all: T[]): T[] => all.slice(end - targets.length, end);
    return { logprobs: own(logprobs), entropies: own(entropies), ...(top && { top: own(top) }) };
  });
}

/** Each round has a micro-batch for every rank. Those of the last may be empty. */
export function* roundsOf(sequences: Sequence[], microBatch: number, ranks: number): Iterable<Sequence[][]> {
  for (let first = 0; first < sequences.length; first += microBatch * ranks) {
    yield Array.from({ length: ranks }, (_, rank) =>
      sequences
        .slice(first + rank * microBatch, first + (rank + 1) * microBatch)
        .map(({ tokens, positions, targets, temperature = 1, sharedPrefix = 0 }) => ({
          tokens,
          positions,
          targets,
          temperature,
          sharedPrefix,
        })),
    );
  }
}
