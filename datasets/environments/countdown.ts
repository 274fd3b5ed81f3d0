import { z } from 'zod';
import { Columns } from '../layouts/columns.ts';
import { countdownOf, countdownQuestion } from '../layouts/countdown.ts';
import type { Row } from '../row.ts';
import { backtrack, environmentOf, range, usesAll } from './puzzle.ts';

/** An exact fraction, not reduced. */
type Fraction = [numerator: bigint, denominator: bigint];

const maxTokens = 200;

function apply(operator: string, [a, b]: Fraction, [c, d]: Fraction): Fraction {
  if (operator === '*') return [a * c, b * d];
  // A division by zero gives 0/0, which every later operation keeps.
  if (operator === '/') return c === 0n || d === 0n ? [0n, 0n] : [a * d, b * c];
  return [operator === '+' ? a * d + c * b : a * d - c * b, b * d];
}

/** The exact value of whole numbers joined by + - * / and brackets, and the numbers in it. Undefined if it has none. */
export function evaluate(text: string): { value: Fraction; numbers: number[] } | undefined {
  const tokens = text.match(/\d+|\S/g) ?? [];
  if (tokens.length > maxTokens) return undefined;
  const numbers: number[] = [];
  let position = 0;

  function chain(operators: string[], operand: () => Fraction | undefined): Fraction | undefined {
    let left = operand();
    while (left && operators.includes(tokens[position] ?? '')) {
      const operator = tokens[position++]!;
      const right = operand();
      left = right && apply(operator, left, right);
    }
    return left;
  }
  function factor(): Fraction | undefined {
    const token = tokens[position++] ?? '';
    if (/^\d{1,15}$/.test(token)) {
      numbers.push(Number(token));
      return [BigInt(token), 1n];
    }
    const inner = token === '(' ? sum() : undefined;
    return tokens[position++] === ')' ? inner : undefined;
  }
  const sum = (): Fraction | undefined => chain(['+', '-'], () => chain(['*', '/'], factor));

  const value = sum();
  return value && value[1] !== 0n && position === tokens.length ? { value, numbers } : undefined;
}

/**
 * One step of a search backwards from the target: if the numbers in `rest` can make `needed`, then `needed operator
 * number` reaches the previous goal.
 */
interface Move {
  operator: string;
  number: number;
  needed: number;
  rest: number[];
}

const forwards = (a: number, b: number): number[] => [a * b, a + b, a - b, a / b];
const isWhole = (value: number): boolean => Number.isInteger(value) && value > 0;

function solve(numbers: number[], target: number) {
  const goal = (path: readonly Move[]) => path.at(-1) ?? { needed: target, rest: numbers };
  return backtrack<Move>({
    moves(path) {
      const { needed, rest } = goal(path);
      const moves = [...new Set(rest)].flatMap((number) =>
        Object.entries({ '*': needed / number, '+': needed - number, '-': needed + number, '/': needed * number }).map(
          ([operator, before]) => ({ operator, number, needed: before, rest: rest.toSpliced(rest.indexOf(number), 1) }),
        ),
      );
      // With two numbers left, only a move that solves the puzzle is listed, so that the trace skips trivial dead ends.
      return moves.filter((move) => isWhole(move.needed) && (move.rest.length > 1 || move.rest[0] === move.needed));
    },
    describe(path) {
      const { operator, number, needed, rest } = path.at(-1)!;
      const equation = `${goal(path.slice(0, -1)).needed} = ${needed} ${operator} ${number}`;
      return rest.length === 1
        ? `${equation}, which uses both.`
        : `${equation}, so make ${needed} from ${rest.join(', ')}.`;
    },
    isSolved: (path) => goal(path).rest.length === 1,
    retreat: (path) => `I see no way to make ${goal(path).needed}.`,
  });
}

export const countdown = environmentOf({
  name: 'countdown',
  summary: 'Reach a target with + - * / and each number once',
  maxDifficulty: 5,
  wanted: 'the expression',
  data: z.preprocess(
    (row) => countdownOf(new Columns(row as Row)) ?? row,
    z.object({ numbers: z.array(z.int()).min(1), target: z.int() }),
  ),
  draw(random, difficulty) {
    const drawn = range(3 + Math.floor(difficulty / 2)).map(() => random.integer(1, difficulty % 2 ? 99 : 20));
    const target = drawn.reduce((total, number) => random.pick(forwards(total, number).filter(isWhole)));
    const numbers = random.shuffled(drawn);
    const solution = target < 1000 && !numbers.includes(target) && solve(numbers, target);
    if (!solution) return undefined;
    const answer = solution.path.reduceRight(
      (inner, { operator, number }) => `${inner.includes(' ') ? `(${inner})` : inner} ${operator} ${number}`,
      String(solution.path.at(-1)!.needed),
    );
    return {
      question: countdownQuestion({ numbers, target }),
      data: { numbers, target },
      steps: [`Work backwards from ${target}.`, ...solution.steps],
      answer,
    };
  },
  flaw(answer, { numbers, target }) {
    // The answer may end in "= target", and may use \frac{a}{b}, any kind of bracket, and x for times.
    const sides = answer.split('=').filter((side, _, all) => all.length !== 2 || side.trim() !== String(target));
    const text = sides.join('=').replace(/\\[dt]?frac\{([^{}]*)\}\{([^{}]*)\}/g, '(($1)/($2))');
    const result = evaluate(text.replace(/[[{]/g, '(').replace(/[\]}]/g, ')').replace(/x/g, '*'));
    if (!result) return 'the answer is not an expression with a value';
    if (!usesAll(result.numbers, numbers)) return 'the expression does not use each number exactly once';
    return result.value[0] === BigInt(target) * result.value[1] ? undefined : `the expression is not ${target}`;
  },
});
