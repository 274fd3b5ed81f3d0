/**
 * Divides a call's sequences into micro-batches, one per forward pass. Batch shapes affect rounding, so the division
 * depends only on the sequences and the configured limits, never on free memory.
 */
import type { MicroBatching, Sequence } from '../core/interfaces/engine.ts';
import { sum } from '../core/statistics.ts';

/** How many tokens must be computed: those before the last target. */
const lengthOf = ({ positions }: Sequence): number => positions.reduce((last, position) => Math.max(last, position), 0);

/**
 * How many tokens a sequence adds to a micro-batch. A prefix shared with the previous sequence is computed only once.
 */
function addedTokens(sequence: Sequence, previous: Sequence | undefined): number {
  const length = lengthOf(sequence);
  const most = previous ? Math.min(sequence.sharedPrefix ?? 0, length, lengthOf(previous)) : 0;
  let shared = 0;
  while (shared < most && sequence.tokens[shared] === previous!.tokens[shared]) shared++;
  return length - shared;
}

export const tokensIn = (batch: Sequence[]): number => sum(batch.map((one, i) => addedTokens(one, batch[i - 1])));

/** With `isPadded`, every sequence in a micro-batch is padded to the longest, and no prefix is shared. */
type Limits = MicroBatching & { isPadded?: boolean };

/**
 * Fills micro-batches in order, each as far as the limits allow. A sequence over the token limit gets one to itself.
 */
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

/**
 * Divides into at most `count` micro-batches, bisecting on the token limit to make the largest as small as possible.
 */
function evenly(sequences: Sequence[], limits: Limits, count: number): Sequence[][] {
  const within = (microBatchTokens: number): Sequence[][] => microBatches(sequences, { ...limits, microBatchTokens });
  let [tooFew, enough] = [
    0,
    sequences.length * sequences.reduce((most, sequence) => Math.max(most, lengthOf(sequence)), 0),
  ];
  while (enough - tooFew > 1) {
    const middle = Math.floor((tooFew + enough) / 2);
    if (within(middle).length <= count) enough = middle;
    else tooFew = middle;
  }
  return within(enough);
}

/**
 * For data-parallel training: [round][rank][sequence]. Each round has one micro-batch per rank. The last round's
 * sequences are spread evenly over the ranks, and a rank may get an empty micro-batch.
 */
export function roundsOf(sequences: readonly Sequence[], limits: Limits, ranks: number): Sequence[][][] {
  const batches = microBatches(sequences, limits);
  const rounds: Sequence[][][] = [];
  while (batches.length > ranks) rounds.push(batches.splice(0, ranks));
  if (batches.length === 0) return rounds;
  const last = ranks > 1 ? evenly(batches.flat(), limits, ranks) : batches;
  return [...rounds, Array.from({ length: ranks }, (_, rank) => last[rank] ?? [])];
}
