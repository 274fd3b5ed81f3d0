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
