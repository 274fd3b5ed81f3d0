/**
 * Randomness from coordinates. A draw depends only on where it is made (seed, stage, step, ...), so no generator state
 * is ever stored. Stored runs depend on these exact functions: changing one changes every result.
 */
export type Coordinate = string | number;

/** A 32-bit integer hash: each input bit affects every output bit. */
function mix(value: number): number {
  let x = Math.imul(value ^ (value >>> 16), 0x7feb352d);
  x = Math.imul(x ^ (x >>> 15), 0x846ca68b);
  return (x ^ (x >>> 16)) >>> 0;
}

/** A 53-bit seed for these coordinates. */
export function seedOf(...coordinates: Coordinate[]): number {
  const text = JSON.stringify(coordinates);
  let high = 0x9e3779b9;
  let low = 0x85ebca6b;
  for (let i = 0; i < text.length; i++) {
    low = mix(low ^ text.charCodeAt(i));
    high = mix(high + low);
  }
  return (high >>> 11) * 2 ** 32 + mix(low ^ high);
}

/** The uniform number in (0, 1) at a position of a seed's stream. */
export function uniformAt(seed: number, position: number): number {
  const high = Math.floor(seed / 2 ** 32);
  return (mix(mix(mix(position + 0x9e3779b9) ^ (seed >>> 0)) + high) + 0.5) / 2 ** 32;
}

/** A stream of draws, made afresh from its coordinates wherever it is needed. */
export class Random {
  readonly #seed: number;
  #position = 0;

  constructor(...coordinates: Coordinate[]) {
    this.#seed = seedOf(...coordinates);
  }

  uniform(): number {
    return uniformAt(this.#seed, this.#position++);
  }

  /** An integer from `low` to `high`, both included. */
  integer(low: number, high: number): number {
    return low + Math.floor(this.uniform() * (high - low + 1));
  }

  normal(): number {
    return Math.sqrt(-2 * Math.log(this.uniform())) * Math.cos(2 * Math.PI * this.uniform());
  }

  pick<T>(items: readonly T[]): T {
    return items[this.integer(0, items.length - 1)]!;
  }

  shuffled<T>(items: readonly T[]): T[] {
    const result = [...items];
    for (let i = result.length - 1; i > 0; i--) {
      const j = this.integer(0, i);
      [result[i], result[j]] = [result[j]!, result[i]!];
    }
    return result;
  }
}
