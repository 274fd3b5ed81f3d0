import { z } from 'zod';
import { environmentOf, itemsIn, range } from './puzzle.ts';

const pegs = ['A', 'B', 'C'];

/** A position is the peg of each disc, from the smallest. The recursion gives the fewest moves. */
function solve(start: readonly string[], goal: string): { moves: string[]; steps: string[] } {
  const position = [...start];
  const moves: string[] = [];
  const steps: string[] = [];
  function gather(disc: number, to: string): void {
    if (disc < 0) return;
    const from = position[disc]!;
    if (from !== to) {
      const spare = pegs.find((peg) => peg !== from && peg !== to)!;
      if (position.slice(0, disc).some((peg) => peg !== spare)) {
        steps.push(`Disc ${disc + 1} must go to ${to}, so first gather the smaller discs on ${spare}.`);
      }
      gather(disc - 1, spare);
      position[disc] = to;
      moves.push(from + to);
      steps.push(`Move disc ${disc + 1}: ${from}${to}.`);
    }
    gather(disc - 1, to);
  }
  gather(start.length - 1, goal);
  return { moves, steps };
}

export const hanoi = environmentOf({
  name: 'hanoi',
  summary: 'Gather the discs of the Tower of Hanoi from a scattered start',
  maxDifficulty: 3,
  wanted: 'the moves, each as two letters (AB takes the top disc of A to B),',
  data: z.object({ start: z.array(z.string()).min(1), goal: z.string() }),
  draw(random, difficulty) {
    const start = range(4 + difficulty).map(() => random.pick(pegs));
    const goal = random.pick(pegs);
    const { moves, steps } = solve(start, goal);
    if (moves.length < start.length) return undefined;
    const discsOn = (peg: string): number[] => range(start.length, 1).filter((disc) => start[disc - 1] === peg);
    return {
      question:
        `Tower of Hanoi, with discs from the bottom up: ${pegs.map((peg) => `${peg} holds [${discsOn(peg).reverse().join(', ')}]`).join(', ')}. ` +
        `Bring every disc to ${goal}, one top disc at a time, and never onto a disc with a smaller number.`,
      data: { start, goal },
      steps,
      answer: moves.join(', '),
    };
  },
  flaw(answer, { start, goal }) {
    const position = [...start];
    for (const [index, move] of itemsIn(answer.replace(/ ?-> ?/g, '')).entries()) {
      // Two different pegs, such as AB.
      if (!/^([ABC])(?!\1)[ABC]$/.test(move)) return `move ${index + 1} is not two pegs`;
      const [disc, below] = [position.indexOf(move[0]!), position.indexOf(move[1]!)];
      if (disc < 0 || (below >= 0 && below < disc)) return `move ${index + 1} is against the rules`;
      position[disc] = move[1]!;
    }
    return position.every((peg) => peg === goal) ? undefined : `some discs do not end on ${goal}`;
  },
});
