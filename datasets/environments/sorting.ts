import { z } from 'zod';
import { environmentOf, numbersIn, range } from './puzzle.ts';

export const sorting = environmentOf({
  name: 'sorting',
  summary: 'Sort a list of numbers',
  maxDifficulty: 10,
  wanted: 'the sorted list',
  data: z.object({ numbers: z.array(z.int()).min(1), descending: z.boolean() }),
  draw(random, difficulty) {
    const numbers = range(4 + 2 * difficulty).map(() => random.integer(difficulty < 2 ? 0 : -99, 99));
    const descending = random.uniform() < 0.5;
    const sorted: number[] = [];
    const steps = numbers.map((number) => {
      const place = sorted.filter((other) => (descending ? other >= number : other <= number)).length;
      sorted.splice(place, 0, number);
      return `Insert ${number}: ${sorted.join(', ')}`;
    });
    if (sorted.join() === numbers.join()) return undefined;
    const question = `Sort in ${descending ? 'descending' : 'ascending'} order: ${numbers.join(', ')}.`;
    return { question, data: { numbers, descending }, steps, answer: sorted.join(', ') };
  },
  flaw(answer, { numbers, descending }) {
    const sorted = numbers.toSorted((a, b) => (descending ? b - a : a - b));
    return numbersIn(answer).join() === sorted.join() ? undefined : 'the list is not these numbers in order';
  },
});
