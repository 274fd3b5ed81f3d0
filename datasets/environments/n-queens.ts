import { z } from 'zod';
import { backtrack, environmentOf, numbersIn, range } from './puzzle.ts';

/** Whether the queens of the rows so far attack this column of the next row. */
const attacked = (columns: readonly number[], column: number): boolean =>
  columns.some((other, row) => other === column || Math.abs(other - column) === columns.length - row);

type Square = [row: number, column: number];

const isBlocked = (blocked: readonly Square[], row: number, column: number): boolean =>
  blocked.some(([r, c]) => r === row && c === column);

export const nQueens = environmentOf({
  name: 'n-queens',
  summary: 'Place queens that do not attack one another, with some squares forbidden',
  maxDifficulty: 5,
  wanted: "the column of each row's queen, from row 1 on,",
  data: z.object({ size: z.int().positive(), blocked: z.array(z.tuple([z.int(), z.int()])) }),
  draw(random, difficulty) {
    const size = 5 + difficulty;
    const squares = range(size, 1).flatMap((row) => range(size, 1).map((column): Square => [row, column]));
    const chosen = random.shuffled(squares).slice(0, Math.round(size ** 2 / 4));
    const blocked = squares.filter((square) => chosen.includes(square));
    const free = (columns: readonly number[]): number[] =>
      range(size, 1).filter((column) => !attacked(columns, column) && !isBlocked(blocked, columns.length + 1, column));
    const solution = backtrack<number>({
      moves: free,
      describe: (path) => `Row ${path.length} has room in ${free(path.slice(0, -1)).join(', ')}: try ${path.at(-1)}.`,
      isSolved: (path) => path.length === size,
      retreat: (path) => `Nothing works in row ${path.length + 1}, so take back row ${path.length}.`,
    });
    if (!solution) return undefined;
    return {
      question:
        `Place ${size} queens on a ${size} by ${size} board so that no two share a row, column or diagonal. ` +
        `Rows and columns count from 1. No queen may stand on these (row, column) squares: ` +
        `${blocked.map(([row, column]) => `(${row}, ${column})`).join(', ')}.`,
      data: { size, blocked },
      steps: solution.steps,
      answer: solution.path.join(', '),
    };
  },
  flaw(answer, { size, blocked }) {
    const columns = numbersIn(answer);
    const onBoard = columns.length === size && columns.every((column) => column >= 1 && column <= size);
    if (!onBoard) return `the answer is not ${size} columns from 1 to ${size}`;
    if (columns.some((column, i) => isBlocked(blocked, i + 1, column))) return 'a queen is on a forbidden square';
    return columns.some((column, i) => attacked(columns.slice(0, i), column))
      ? 'two queens attack each other'
      : undefined;
  },
});
