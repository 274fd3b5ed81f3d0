/** How a call's sequences are divided into forward passes. Shapes affect rounding, so only lengths decide. */
import type { MicroBatching, Sequence } from '../core/interfaces/engine.ts';
import { sum } from '../core/statistics.ts';

/** No token after the last target's context is computed. */
const lengthOf = ({ positions }: Sequence): number => positions.reduce((last, own) => Math.max(last, own), 0);

/** The tokens that a sequence adds to a pass, in which a prefix that it shares with the one before is computed once. */
function addedTokens(sequence: Sequence, previous: Sequence | undefined): number {
  const length = lengthOf(sequence);
  const most = previous ? Math.min(sequence.sharedPrefix ?? 0, length, lengthOf(previous)) : 0;
  let shared = 0;
  while (shared < most && sequence.tokens[shared] === previous!.tokens[shared]) shared++;
  return length - shared;
}

export const tokensIn = (batch: Sequence[]): number => sum(batch.map((one, i) => addedTokens(one, batch[i - 1])));

/** `isPadded`: every sequence of a pass takes as many tokens as the longest, and shares none. */
type Limits = MicroBatching & { isPadded?: boolean };

/** In order, each as full as the limits allow. A sequence that passes the token limit by itself goes alone. */
export function microBatches(
  sequences: readonly Sequence[],
  { microBatch, microBatchTokens = Number.POSITIVE_INFINITY, isPadded }: Limits,
): Sequence[][] {
  const batches: Sequence[][] = [];
  let [tokens, longest] = [0, 0];
  for (const sequence of sequences) {
    const last = batches.at(-1);
    longest = Math.max(longest, lengthOf(sequence));
    tokens = isPadded ? longest * ((last?.length ?? 0) + 1) : tokens + addedTokens(sequence, last?.at(-1));
    if (last && last.length < microBatch && tokens <= microBatchTokens) last.push(sequence);
    else {
      batches.push([sequence]);
      tokens = longest = lengthOf(sequence);
    }
  }
  return batches;
}

/** The division into at most `count` micro-batches whose largest has the fewest tokens. */
function evenly(sequences: Sequence[], limits: Limits, count: number): Sequence[][] {
  const within = (microBatchTokens: number): Sequence[][] => microBatches(sequences, { ...limits, microBatchTokens });
  let [tooFew, enough] = [0, sequences.length * sequences.reduce((most, own) => Math.max(most, lengthOf(own)), 0)];
  while (enough - tooFew > 1) {
    const middle = Math.floor((tooFew + enough) / 2);
    if (within(middle).length <= count) enough = middle;
    else tooFew = middle;
  }
  return within(enough);
}

/** Each round has a micro-batch for every rank. The last round's work is shared evenly, and may leave a rank none. */
export function roundsOf(sequences: readonly Sequence[], limits: Limits, ranks: number): Sequence[][][] {
  const batches = microBatches(sequences, limits);
  const rounds: Sequence[][][] = [];
  while (batches.length > ranks) rounds.push(batches.splice(0, ranks));
  if (batches.length === 0) return rounds;
  const last = ranks > 1 ? evenly(batches.flat(), limits, ranks) : batches;
  return [...rounds, Array.from({ length: ranks }, (_, rank) => last[rank] ?? [])];
}
