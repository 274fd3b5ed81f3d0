/** The similarity of two texts by Ratcliff and Obershelp's algorithm. srl uses it as a reward. */

/** The longest common substring. Of several equally long, the one that starts first in `a`, then in `b`. */
function longestCommon(a: string[], b: string[]): { inA: number; inB: number; size: number } {
  let best = { inA: 0, inB: 0, size: 0 };
  const endingAt = new Int32Array(b.length + 1);
  for (const [i, character] of a.entries()) {
    let diagonal = 0;
    for (let j = 0; j < b.length; j++) {
      const size = character === b[j] ? diagonal + 1 : 0;
      diagonal = endingAt[j + 1]!;
      endingAt[j + 1] = size;
      if (size > best.size) best = { inA: i + 1 - size, inB: j + 1 - size, size };
    }
  }
  return best;
}

/** The length of the longest common substring, plus the same, recursively, for the text on each side of it. */
function matched(a: string[], b: string[]): number {
  const { inA, inB, size } = longestCommon(a, b);
  if (size === 0) return 0;
  return matched(a.slice(0, inA), b.slice(0, inB)) + size + matched(a.slice(inA + size), b.slice(inB + size));
}

/** The share of the two texts' characters that are matched, from 0 to 1. */
export function similarity(one: string, other: string): number {
  const [a, b] = [[...one], [...other]];
  return one === other ? 1 : (2 * matched(a, b)) / (a.length + b.length);
}
