/**
 * Samples tokens from logits. The work on whole rows stays in TensorFlow: without top-k or top-p, only about 2 x
 * sqrt(vocabulary) numbers per row are copied to JavaScript.
 */
import {
  exp,
  gather,
  gatherCells,
  greater,
  logSoftmax,
  mul,
  pad,
  reshape,
  rowArgMax,
  rowSum,
  select,
  topK,
} from './ops.ts';
import { floats, integers, type Tensor } from './tensor.ts';

/** How one row is sampled. `uniform` is its random number, from 0 to 1. */
export interface Draw {
  greedy: boolean;
  topK: number | undefined;
  topP: number | undefined;
  uniform: number;
}

/** For top-p, the likeliest tokens are fetched this many at first, and then this many times more until they suffice. */
const FIRST_NUCLEUS_SIZE = 128;
const NUCLEUS_GROWTH = 8;

/** `logits` and both tensors are [rows, vocabulary]. */
export function distributionOf(logits: Tensor): { logprobs: Tensor; probs: Tensor; entropies: number[] } {
  const logprobs = logSoftmax(logits);
  const probs = exp(logprobs);
  return { logprobs, probs, entropies: Array.from(rowSum(mul(probs, logprobs)).floats(), (sum) => 0 - sum) };
}

/**
 * The lowest probability that top-k and then top-p keep. `best` holds a row's largest probabilities in descending
 * order. Undefined if they do not add up to top-p, so that more are needed.
 */
function lowestKept(best: Float32Array, { topK, topP = 1 }: Draw, vocabulary: number): number | undefined {
  const limited = topK !== undefined && topK > 0 && topK < vocabulary;
  const candidates = limited ? best.subarray(0, topK) : best;
  if (topP >= 1) return limited ? candidates.at(-1) : 0;
  let missing = topP * (limited ? candidates.reduce((sum, p) => sum + p, 0) : 1);
  for (const p of candidates) {
    missing -= p;
    if (missing <= 0) return p;
  }
  return limited || best.length === vocabulary ? candidates.at(-1) : undefined;
}

/** Zeroes what top-k and top-p exclude. Tokens that tie with the last one kept are kept too. */
function truncate(probs: Tensor, draws: Draw[]): Tensor {
  const { width } = probs;
  const limits = draws.map(({ topK = 0, topP = 1 }) =>
    topK > 0 && topK < width ? topK : topP < 1 ? FIRST_NUCLEUS_SIZE : 0,
  );
  const floors: (number | undefined)[] = limits.map((limit) => (limit === 0 ? 0 : undefined));
  if (!floors.includes(undefined)) return probs;
  for (
    let k = Math.min(width, Math.max(...limits));
    floors.includes(undefined);
    k = Math.min(width, k * NUCLEUS_GROWTH)
  ) {
    const pending = floors.flatMap((floor, row) => (floor === undefined ? [row] : []));
    const best = topK(gather(probs, integers(pending)), k).values.floats();
    for (const [i, row] of pending.entries())
      floors[row] = lowestKept(best.subarray(i * k, (i + 1) * k), draws[row]!, width);
  }
  return select(greater(floats(floors as number[], [draws.length, 1]), probs), 0, probs);
}

/** Inverse CDF: the index at which the cumulative mass reaches `share` of the total, and how far into that entry. */
function locate(masses: Float32Array, share: number): [index: number, share: number] {
  let left = 0;
  for (const mass of masses) left += mass;
  left *= share;
  let last = 0;
  for (let i = 0; i < masses.length; i++) {
    const mass = masses[i]!;
    if (mass === 0) continue;
    if (left < mass) return [i, left / mass];
    left -= mass;
    last = i;
  }
  return [last, 1];
}

/** A block size near sqrt(vocabulary). One that divides the vocabulary is preferred, since padding costs a copy. */
function blockSize(vocabulary: number): number {
  const root = Math.ceil(Math.sqrt(vocabulary));
  for (let size = root; size < 2 * root; size++) if (vocabulary % size === 0) return size;
  return root;
}

/** Inverse CDF in order of token id, in two steps: a block of the vocabulary, then a token within it. */
function invert(probs: Tensor, draws: Draw[]): number[] {
  const size = blockSize(probs.width);
  const count = Math.ceil(probs.width / size);
  const blocks = reshape(pad(probs, 1, count * size - probs.width), [-1, size]);
  const masses = rowSum(blocks).floats();
  const found = draws.map(({ uniform }, row) => locate(masses.subarray(row * count, (row + 1) * count), uniform));
  const within = gather(blocks, integers(found.map(([block], row) => row * count + block))).floats();
  return found.map(
    ([block, share], row) => block * size + locate(within.subarray(row * size, (row + 1) * size), share)[0],
  );
}

/** Samples one token for each row of `logits`, [rows, vocabulary], which are already divided by the temperature. */
export function drawTokens(logits: Tensor, draws: Draw[]): { token: number; logprob: number; entropy: number }[] {
  const { logprobs, probs, entropies } = distributionOf(logits);
  if (entropies.some(Number.isNaN)) {
    throw new Error('The model gave logits that are not finite. If it was being trained, lower learningRate.');
  }
  const greedy = draws.some((draw) => draw.greedy) ? rowArgMax(logits).integers() : [];
  const drawn = draws.every((draw) => draw.greedy) ? [] : invert(truncate(probs, draws), draws);
  const tokens = draws.map((draw, row) => (draw.greedy ? greedy[row]! : drawn[row]!));
  const cells = tokens.flatMap((token, row) => [row, token]);
  const chosen = gatherCells(logprobs, integers(cells, [tokens.length, 2])).floats();
  return tokens.map((token, row) => ({ token, logprob: chosen[row]!, entropy: entropies[row]! }));
}
