/** The `calculator` tool: a recursive-descent parser over arbitrary-precision decimals. */
import { Decimal } from 'decimal.js';
import { z } from 'zod';
import { defineTool } from '../../core/interfaces/tool.ts';

const MAX_TOKENS = 400;
const SHOWN_DIGITS = 15;
/** In significant digits. */
const PRECISION = 100;
const Big = Decimal.clone({ precision: PRECISION, toExpPos: PRECISION, toExpNeg: -20, maxE: 1e4, minE: -1e4 });

const OPERATIONS = { '+': 'plus', '-': 'minus', '*': 'times', '/': 'div', '%': 'mod' } as const;
const FUNCTIONS = ['sqrt', 'abs', 'floor', 'ceil', 'round', 'ln'] as const;

class Unreadable extends Error {}

function evaluate(tokens: string[]): Decimal {
  let position = 0;
  const take = <Text extends string>(...wanted: Text[]): Text | undefined =>
    wanted.includes(tokens[position] as Text) ? (tokens[position++] as Text) : undefined;
  const fail = (): never => {
    throw new Unreadable(position < tokens.length ? `unexpected ${tokens[position]}` : 'the expression is incomplete');
  };
  function chain(operators: (keyof typeof OPERATIONS)[], operand: () => Decimal): Decimal {
    let left = operand();
    for (let next = take(...operators); next; next = take(...operators)) {
      const right = operand();
      if (next === '%' && Math.max(left.e, right.e) >= PRECISION)
        throw new Unreadable(`% is exact only to ${PRECISION} digits`);
      left = left[OPERATIONS[next]](right);
    }
    return left;
  }
  function atom(): Decimal {
    if (/^\.?\d/.test(tokens[position] ?? '')) return new Big(tokens[position++]!);
    const name = take(...FUNCTIONS);
    const inner = take('(') ? sum() : fail();
    if (!take(')')) fail();
    return name ? inner[name]() : inner;
  }
  function power(): Decimal {
    if (take('-')) return power().neg();
    const base = atom();
    return take('^', '**') ? base.pow(power()) : base;
  }
  const sum = (): Decimal => chain(['+', '-'], () => chain(['*', '/', '%'], power));

  const value = sum();
  return position < tokens.length ? fail() : value;
}

/** Whole numbers of up to 100 digits are exact. Others are rounded to 15 digits, or to a whole number if longer. */
export function calculate(expression: string): string {
  const text = expression.replaceAll('×', '*').replaceAll('÷', '/').replaceAll('−', '-');
  // A number such as 1.5e3, a function's name, `**`, or any other single character.
  const tokens = text.match(/\d*\.?\d+(?:e[-+]?\d+)?|[a-z]+|\*\*|\S/gu) ?? [];
  if (tokens.length > MAX_TOKENS || text.length > 10 * MAX_TOKENS) return 'Error: the expression is too long';
  try {
    const value = evaluate(tokens);
    if (!value.isFinite()) return 'Error: the result is undefined or too large';
    return value.toSignificantDigits(Math.max(SHOWN_DIGITS, Math.min(PRECISION, value.e + 1))).toString();
  } catch (error) {
    if (error instanceof Unreadable) return `Error: ${error.message}`;
    throw error;
  }
}

export const calculator = defineTool({
  name: 'calculator',
  summary: `Works out an expression with + - * / % ^, brackets, ${FUNCTIONS.join(', ')}`,
  parameters: z.object({ expression: z.string().describe('Such as (12 + 3.5) * 4') }),
  run: ({ arguments: { expression } }) => calculate(expression),
});
