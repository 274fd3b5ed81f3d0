import fc from 'fast-check';
import { expect, it } from 'vitest';
import { microBatches, roundsOf } from '../../engines/micro-batches.ts';

/** A prompt of `shared` equal tokens, and a last target that has `length` tokens before it. */
const sequence = (length, shared = 0, prompt = 1) => {
  const tokens = Array.from({ length: length + 1 }, (_, t) => (t < shared ? prompt : t + length));
  return { tokens, positions: [length], targets: [0], sharedPrefix: shared };
};
const sizes = (batches) => batches.map(({ length }) => length);

it('fills a pass up to the token budget, and lets a longer sequence go alone', () => {
  const sequences = [40, 60, 1, 250, 50, 50].map((length) => sequence(length));
  expect(sizes(microBatches(sequences, { microBatch: 99, microBatchTokens: 100 }))).toEqual([2, 1, 1, 2]);
  expect(sizes(microBatches(sequences, { microBatch: 4 }))).toEqual([4, 2]);
});

it("counts a group's prompt once in a pass, unless sequences are padded", () => {
  const groups = [1, 1, 1, 2, 2].map((prompt) => sequence(60, 50, prompt));
  const limits = { microBatch: 99, microBatchTokens: 130 };
  expect(sizes(microBatches(groups, limits))).toEqual([3, 2]);
  expect(sizes(microBatches(groups, { ...limits, isPadded: true }))).toEqual([2, 2, 1]);
});

it('shares the last round evenly among ranks', () => {
  const sequences = [90, 30, 30, 30].map((length) => sequence(length));
  expect(roundsOf(sequences, { microBatch: 99, microBatchTokens: 1000 }, 2).map(sizes)).toEqual([[1, 3]]);
});

it('keeps every sequence, in order and within the limits, for any number of ranks', () => {
  const upTo = (max) => fc.integer({ min: 1, max });
  const holds = (lengths, microBatch, microBatchTokens, ranks) => {
    const sequences = lengths.map((length) => sequence(length));
    const rounds = roundsOf(sequences, { microBatch, microBatchTokens }, ranks);
    expect(rounds.flat(2)).toEqual(sequences);
    expect(sizes(rounds)).toEqual(rounds.map(() => ranks));
    for (const batch of rounds.flat().filter(({ length }) => length > 1)) {
      expect(batch.length).toBeLessThanOrEqual(microBatch);
      expect(batch.reduce((sum, { positions }) => sum + positions[0], 0)).toBeLessThanOrEqual(microBatchTokens);
    }
  };
  fc.assert(fc.property(fc.array(upTo(30), { maxLength: 20 }), upTo(6), upTo(80), upTo(4), holds), { seed: 1 });
});
