import type { Random } from '../../core/random.ts';
import { range } from './puzzle.ts';

export type Edge = [from: string, to: string];

export const letters = (count: number): string[] => range(count, 65).map((code) => String.fromCharCode(code));

/** Up to `count` of the pairs that `allowed` keeps, each in the order of `nodes`. */
export function drawEdges(
  random: Random,
  nodes: readonly string[],
  count: number,
  allowed = (_: Edge) => true,
): Edge[] {
  const pairs = nodes.flatMap((from, index) => nodes.slice(index + 1).map((to): Edge => [from, to]));
  return random.shuffled(pairs.filter(allowed)).slice(0, count);
}
