/** Spreads the bits of a 32-bit number. */
export function scramble(value: number): number {
  let x = Math.imul(value ^ (value >>> 16), 0x85ebca6b);
  x = Math.imul(x ^ (x >>> 13), 0xc2b2ae35);
  return (x ^ (x >>> 16)) >>> 0;
}

/** A 53-bit hash, never zero. Task ids are made from it, so it must not change. */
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

/** A map from hashes to 32-bit numbers. A `Map` takes several times the memory, and stops at 2^24 entries. */
export class HashTable {
  #keys = new Float64Array(1024).fill(-1);
  #values = new Uint32Array(1024);
  #size = 0;

  #slot(key: number): number {
    const mask = this.#keys.length - 1;
    let slot = key & mask;
    while (this.#keys[slot] !== -1 && this.#keys[slot] !== key) slot = (slot + 1) & mask;
    return slot;
  }

  get(key: number): number | undefined {
    const slot = this.#slot(key);
    return this.#keys[slot] === key ? this.#values[slot] : undefined;
  }

  set(key: number, value: number): void {
    const slot = this.#slot(key);
    if (this.#keys[slot] !== key) this.#size++;
    this.#keys[slot] = key;
    this.#values[slot] = value;
    if (this.#size > this.#keys.length * 0.7) this.#grow();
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
    for (let slot = 0; slot < keys.length; slot++) if (keys[slot] !== -1) this.set(keys[slot]!, values[slot]!);
  }
}

/** Says at once that most 32-bit hashes are not among those added. It fits the processor's cache, where a map does not. */
export class Sieve {
  readonly #bits = new Uint8Array(1 << 20);

  add(hash: number): void {
    this.#bits[hash >>> 12]! |= 1 << (hash & 7);
  }

  mayHave(hash: number): boolean {
    return (this.#bits[hash >>> 12]! & (1 << (hash & 7))) !== 0;
  }
}
