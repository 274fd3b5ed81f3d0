import { z } from 'zod';
import { environmentOf, numbersIn, range } from './puzzle.ts';

const longest = (runs: readonly number[][]): number[] =>
  runs.reduce((best, run) => (run.length > best.length ? run : best), []);

export const increasingSubsequence = environmentOf({
  name: 'increasing-subsequence',
  summary: 'Find a longest increasing subsequence',
  maxDifficulty: 10,
  wanted: 'the subsequence',
  data: z.object({ numbers: z.array(z.int()), longest: z.int().positive() }),
  draw(random, difficulty) {
    const numbers = random.shuffled(range(99, 1)).slice(0, 6 + 3 * difficulty);
    const runs: number[][] = [];
    for (const number of numbers) runs.push([...longest(runs.filter((run) => run.at(-1)! < number)), number]);
    const best = longest(runs);
    if (best.length < 3 || best.length === numbers.length) return undefined;
    return {
      question: `Find a longest increasing subsequence of ${numbers.join(', ')}. Its numbers need not be adjacent.`,
      data: { numbers, longest: best.length },
      steps: runs.map((run) => `The longest that ends in ${run.at(-1)} has ${run.length}: ${run.join(', ')}`),
      answer: best.join(', '),
    };
  },
  flaw(answer, { numbers, longest }) {
    const chosen = numbersIn(answer);
    const rises = (values: number[]): boolean => values.every((value, i) => value > (values[i - 1] ?? -1));
    if (!rises(chosen.map((number) => numbers.indexOf(number)))) return 'the answer is not a subsequence';
    if (!rises(chosen)) return 'the numbers do not increase';
    return chosen.length === longest ? undefined : 'there is a longer one';
  },
});
