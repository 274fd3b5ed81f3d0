import { z } from 'zod';
import { backtrack, environmentOf, isDrawnFrom, numbersIn, range } from './puzzle.ts';

const sum = (numbers: readonly number[]): number => numbers.reduce((total, number) => total + number, 0);

export const subsetSum = environmentOf({
  name: 'subset-sum',
  summary: 'Choose numbers that add up to a target',
  maxDifficulty: 8,
  wanted: 'the chosen numbers',
  data: z.object({ numbers: z.array(z.int()), target: z.int() }),
  draw(random, difficulty) {
    const numbers = random.shuffled(range(30 + 30 * difficulty, 1)).slice(0, 5 + difficulty);
    const target = sum(random.shuffled(numbers).slice(0, random.integer(2, numbers.length - 2)));
    if (numbers.includes(target)) return undefined;
    const falling = numbers.toSorted((a, b) => b - a);
    const solution = backtrack<number>({
      moves(taken) {
        const left = target - sum(taken);
        const fitting = falling.filter((number) => number < (taken.at(-1) ?? Infinity) && number <= left);
        return fitting.filter((_, index) => sum(fitting.slice(index)) >= left);
      },
      describe: (taken) => `Take ${taken.at(-1)}, which leaves ${target - sum(taken)}.`,
      isSolved: (taken) => sum(taken) === target,
      retreat: (taken) => `The smaller numbers cannot make ${target - sum(taken)}, so put back ${taken.at(-1)}.`,
    });
    if (!solution) return undefined;
    return {
      question: `Choose some of ${numbers.join(', ')}, each at most once, that add up to ${target}.`,
      data: { numbers, target },
      steps: [`Largest first: ${falling.join(', ')}.`, ...solution.steps],
      answer: solution.path.join(', '),
    };
  },
  flaw(answer, { numbers, target }) {
    const chosen = numbersIn(answer.replace(new RegExp(`= ?${target}$`), '').replaceAll('+', ' '));
    if (!isDrawnFrom(chosen, numbers)) return 'the answer is not a choice from the list';
    return sum(chosen) === target ? undefined : `the numbers add up to ${sum(chosen)}`;
  },
});
