/** Fast non-cryptographic hashes, and compact tables keyed by them, for work on millions of tasks. */
/** MurmurHash3's finaliser: each bit of a 32-bit number affects every bit of the result. */
export function scramble(value: number): number {
  let x = Math.imul(value ^ (value >>> 16), 0x85ebca6b);
  x = Math.imul(x ^ (x >>> 13), 0xc2b2ae35);
  return (x ^ (x >>> 16)) >>> 0;
}

/**
 * A 53-bit hash, never zero, made of two 32-bit hashes with arbitrary odd multipliers. Task ids are made from it, so it
 * must not change.
 */
export function hashText(text: string): number {
  let high = 0x6a09e667;
  let low = 0x3c6ef372;
  for (let i = 0; i < text.length; i++) {
    const code = text.charCodeAt(i);
    high = Math.imul(high ^ code, 0x9e3779b1);
    high ^= high >>> 15;
    low = Math.imul(low ^ code, 0x5bd1e995);
    low ^= low >>> 13;
  }
  return (scramble(high) >>> 11) * 2 ** 32 + scramble(low + high) || 1;
}

/** The share of a table's buckets that may be full before it doubles. */
const MAX_LOAD = 0.7;

/** A map from hashes to 32-bit numbers. A `Map` takes several times the memory, and stops at 2^24 entries. */
export class HashTable {
  #keys = new Float64Array(1024).fill(-1);
  #values = new Uint32Array(1024);
  #size = 0;

  /** Linear probing: the bucket that holds the key, or else the first empty one. -1 marks an empty bucket. */
  #bucketOf(key: number): number {
    const mask = this.#keys.length - 1;
    let bucket = key & mask;
    while (this.#keys[bucket] !== -1 && this.#keys[bucket] !== key) bucket = (bucket + 1) & mask;
    return bucket;
  }

  get(key: number): number | undefined {
    const bucket = this.#bucketOf(key);
    return this.#keys[bucket] === key ? this.#values[bucket] : undefined;
  }

  set(key: number, value: number): void {
    const bucket = this.#bucketOf(key);
    if (this.#keys[bucket] !== key) this.#size++;
    this.#keys[bucket] = key;
    this.#values[bucket] = value;
    if (this.#size > this.#keys.length * MAX_LOAD) this.#grow();
  }

  /** Adds one to the key's value, and returns the sum. */
  count(key: number): number {
    const count = (this.get(key) ?? 0) + 1;
    this.set(key, count);
    return count;
  }

  #grow(): void {
    const [keys, values] = [this.#keys, this.#values];
    this.#keys = new Float64Array(keys.length * 2).fill(-1);
    this.#values = new Uint32Array(keys.length * 2);
    this.#size = 0;
    for (let bucket = 0; bucket < keys.length; bucket++)
      if (keys[bucket] !== -1) this.set(keys[bucket]!, values[bucket]!);
  }
}

/**
 * A Bloom filter with one hash function: `mayHave` is false for most hashes that were never added, and true for all
 * that were. At 1 MiB it fits the processor's cache, so it is a fast check before a lookup in a large map.
 */
export class BloomFilter {
  readonly #bits = new Uint8Array(1 << 20);

  add(hash: number): void {
    this.#bits[hash >>> 12]! |= 1 << (hash & 7);
  }

  mayHave(hash: number): boolean {
    return (this.#bits[hash >>> 12]! & (1 << (hash & 7))) !== 0;
  }
}
