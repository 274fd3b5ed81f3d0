/**
 * Keeps exactly the largest entries of a tensor that is only ever seen in chunks. Magnitudes sort as their bits do, so
 * one pass counts the upper halves of the bits, and a second the lower halves of those on the border.
 */

/** The bits of the smallest magnitude kept, and how many more entries of just that size are kept. */
export interface Cut {
  bits: number;
  equals: number;
}

const MAGNITUDE = 0x7fffffff;
const HALF = 16;

const bitsOf = (values: Float32Array): Uint32Array => new Uint32Array(values.buffer, values.byteOffset, values.length);

function border(counts: Float64Array, wanted: number): Cut {
  let [bits, equals] = [counts.length - 1, wanted];
  while (bits > 0 && counts[bits]! < equals) equals -= counts[bits--]!;
  return { bits, equals };
}

/** For each of `count` tensors that are read together, the cut that keeps so many entries. */
export async function cutsFor(
  read: () => AsyncIterable<{ changes: Float32Array[] }>,
  count: number,
  kept: number,
): Promise<Cut[]> {
  const tally = async (upper?: Cut[]): Promise<Float64Array[]> => {
    const tallies = Array.from({ length: count }, () => new Float64Array(1 << HALF));
    for await (const { changes } of read()) {
      for (const [k, counts] of tallies.entries()) {
        const [all, within] = [bitsOf(changes[k]!), upper?.[k]?.bits];
        for (let i = 0; i < all.length; i++) {
          const high = (all[i]! & MAGNITUDE) >>> HALF;
          if (within === undefined) counts[high]! += 1;
          else if (high === within) counts[all[i]! & 0xffff]! += 1;
        }
      }
    }
    return tallies;
  };
  const upper = (await tally()).map((counts) => border(counts, kept));
  return (await tally(upper)).map((counts, k) => {
    const { bits, equals } = border(counts, upper[k]!.equals);
    return { bits: (upper[k]!.bits << HALF) | bits, equals };
  });
}

/** Zeroes what falls below the cut. It uses up the cut's `equals`, so of equal entries the first ones stay. */
export function trim(chunk: Float32Array, cut: Cut): void {
  const all = bitsOf(chunk);
  for (let i = 0; i < all.length; i++) {
    const bits = all[i]! & MAGNITUDE;
    if (bits < cut.bits || (bits === cut.bits && cut.equals-- <= 0)) chunk[i] = 0;
  }
}
