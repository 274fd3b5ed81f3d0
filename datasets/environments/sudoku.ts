import { z } from 'zod';
import type { Random } from '../../core/random.ts';
import { backtrack, environmentOf, itemsIn, range } from './puzzle.ts';

const levels = [
  ...[4, 8].map((blanks) => ({ size: 4, blanks })),
  ...[10, 20].map((blanks) => ({ size: 6, blanks })),
  ...[20, 35, 50].map((blanks) => ({ size: 9, blanks })),
];

const boxHeight = (size: number): number => (size === 9 ? 3 : 2);

/** The digits that no other cell in this cell's row, column or box holds. A grid is flat, with 0 for a blank. */
function candidates(grid: readonly number[], cell: number): number[] {
  const size = Math.sqrt(grid.length);
  const height = boxHeight(size);
  const width = size / height;
  const [row, column] = [Math.floor(cell / size), cell % size];
  const corner = (row - (row % height)) * size + column - (column % width);
  const taken = range(size)
    .flatMap((i) => [row * size + i, i * size + column, corner + Math.floor(i / width) * size + (i % width)])
    .map((other) => (other === cell ? 0 : grid[other]));
  return range(size, 1).filter((digit) => !taken.includes(digit));
}

/**
 * A random solved grid. Shifting each row gives one valid grid. Relabelling its digits, and shuffling rows and columns
 * within their bands of boxes, keeps it valid.
 */
function fullGrid(random: Random, size: number): number[] {
  const height = boxHeight(size);
  const width = size / height;
  const lines = (band: number): number[] =>
    random.shuffled(range(size / band)).flatMap((index) => random.shuffled(range(band, index * band)));
  const [rows, columns, digits] = [lines(height), lines(width), random.shuffled(range(size, 1))];
  return rows.flatMap((r) => columns.map((c) => digits[(width * (r % height) + Math.floor(r / height) + c) % size]!));
}

interface Move {
  cell: number;
  options: number[];
  grid: number[];
}

function solve(start: number[], size: number) {
  const place = (cell: number): string => `Row ${Math.floor(cell / size) + 1}, column ${(cell % size) + 1}`;
  const gridAfter = (path: readonly Move[]): number[] => path.at(-1)?.grid ?? start;
  return backtrack<Move>({
    moves(path) {
      const grid = gridAfter(path);
      const blanks = grid.flatMap((digit, cell) => (digit ? [] : [{ cell, options: candidates(grid, cell) }]));
      const tightest = blanks.reduce((best, blank) => (blank.options.length < best.options.length ? blank : best));
      return tightest.options.map((digit) => ({ ...tightest, grid: grid.with(tightest.cell, digit) }));
    },
    describe(path) {
      const { cell, options, grid } = path.at(-1)!;
      const choice = options.length === 1 ? `only be ${grid[cell]}` : `be ${options.join(' or ')}: try ${grid[cell]}`;
      return `${place(cell)} can ${choice}.`;
    },
    isSolved: (path) => !gridAfter(path).includes(0),
    retreat: (path) => `${place(path.at(-1)!.cell)} is cleared again: another cell has no digit that works.`,
  });
}

const rowsOf = (grid: readonly number[], size: number): string[] =>
  range(size).map((row) =>
    grid
      .slice(row * size, (row + 1) * size)
      .map((digit) => digit || '_')
      .join(' '),
  );

export const sudoku = environmentOf({
  name: 'sudoku',
  summary: 'Complete a grid of 4, 6 or 9 rows',
  maxDifficulty: levels.length - 1,
  wanted: 'the whole grid, with commas between its rows,',
  data: z.object({ grid: z.array(z.int()).refine((grid) => [16, 36, 81].includes(grid.length)) }),
  draw(random, difficulty) {
    const { size, blanks } = levels[difficulty]!;
    const hidden = random.shuffled(range(size * size)).slice(0, blanks);
    const grid = fullGrid(random, size).map((digit, cell) => (hidden.includes(cell) ? 0 : digit));
    const solution = solve(grid, size);
    if (!solution) return undefined;
    const box = `box of ${boxHeight(size)} rows by ${size / boxHeight(size)} columns`;
    return {
      question: [`Fill the blanks so that each row, column and ${box} holds 1 to ${size}.`, ...rowsOf(grid, size)].join(
        '\n',
      ),
      data: { grid },
      steps: solution.steps,
      answer: rowsOf(solution.path.at(-1)!.grid, size).join(', '),
    };
  },
  flaw(answer, { grid }) {
    const filled = [...itemsIn(answer.replaceAll('/', ' ')).join('')].map(Number);
    if (filled.length !== grid.length) return `the answer is not ${grid.length} digits`;
    if (grid.some((given, cell) => given && given !== filled[cell])) return 'a given digit is changed';
    const isValid = filled.every((digit, cell) => candidates(filled, cell).includes(digit));
    return isValid ? undefined : 'a row, column or box does not hold each digit once';
  },
});
