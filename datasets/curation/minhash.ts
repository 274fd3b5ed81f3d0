/**
 * MinHash with locality-sensitive hashing: a set's signature is cut into bands, and sets that share a band are
 * candidates for an exact comparison.
 */
import { scramble } from '../hashing.ts';

/** The length of a signature. Hash function j is `(x ^ masks[j]) * factors[j]`. */
const hashCount = 112;
const masks = Int32Array.from({ length: hashCount }, (_, j) => scramble(2 * j + 1));
const factors = Int32Array.from({ length: hashCount }, (_, j) => scramble(2 * j + 2) | 1);

/**
 * Sets with Jaccard similarity J share a band with probability 1 - (1 - J^rows)^bands. A lower threshold needs more and
 * shorter bands: 28 of 4 rows, in place of 16 of 7.
 */
export function bandCount(threshold: number): number {
  return threshold >= 0.8 ? 16 : 28;
}

/** One key for each band of the set's MinHash signature. Sets with different salts share none. */
export function bandKeys(set: Uint32Array, bands: number, salt: number): Uint32Array {
  const rows = hashCount / bands;
  const members = new Int32Array(set.buffer, set.byteOffset, set.length);
  const keys = new Uint32Array(bands).fill(salt);
  for (let j = 0; j < hashCount; j++) {
    const [mask, factor] = [masks[j]!, factors[j]!];
    let least = 0x7fffffff;
    for (let i = 0; i < members.length; i++) least = Math.min(least, Math.imul(members[i]! ^ mask, factor));
    const band = Math.floor(j / rows);
    keys[band] = scramble(keys[band]! ^ least);
  }
  return keys;
}

/** Sorts the values and drops repeats, in place. */
export function sortedSet(values: Uint32Array): Uint32Array {
  values.sort();
  let size = 0;
  for (let i = 0; i < values.length; i++) if (i === 0 || values[i] !== values[i - 1]) values[size++] = values[i]!;
  return values.subarray(0, size);
}

/** How many members two sorted sets share. */
export function overlap(a: Uint32Array, b: Uint32Array): number {
  let shared = 0;
  for (let i = 0, j = 0; i < a.length && j < b.length; ) {
    const difference = a[i]! - b[j]!;
    if (difference <= 0) i++;
    if (difference >= 0) j++;
    if (difference === 0) shared++;
  }
  return shared;
}
