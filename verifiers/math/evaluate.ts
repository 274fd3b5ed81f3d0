/**
 * Evaluates expressions. Those with variables are compared by their values at fixed pseudo-random points, not
 * symbolically.
 */
import { seedOf } from '../../core/random.ts';
import { add, type Complex, divide, exp, isReal, ln, modulus, multiply, opposite, power, real } from './complex.ts';
import type { Expression, Operation } from './expression.ts';
import { attempt, Undefined, Unreadable } from './limits.ts';
import { decimalValue, fallingProduct, fraction, type Rational, whole } from './rational.ts';
import { isExact, negated, ONE, type Real, type RealFunction, type Reals, ZERO } from './reals.ts';

/** How many points are sampled for a smooth expression, and for one with steps or corners. */
const [SMOOTH_POINTS, UNEVEN_POINTS] = [3, 16];
const MAX_OUTLYING_VARIABLES = 6;

function realOf(z: Complex): Real {
  if (!isReal(z)) throw new Undefined('a function that takes a real number is given a complex one');
  return z.re;
}

function naturalOf(r: Reals, z: Complex): bigint {
  const x = r.simplest(realOf(z));
  if (!isExact(x) || x.d !== 1n || x.n < 0n) throw new Undefined('a count is not a natural number');
  return x.n;
}

function binomial(r: Reals, n: bigint, k: bigint): Rational {
  if (k > n) return ZERO;
  const fewer = k < n - k ? k : n - k;
  return whole(fallingProduct(n, fewer, 1n, r.work) / fallingProduct(fewer, fewer, 1n, r.work));
}

type Rule = (r: Reals, a: Complex, b: Complex) => Complex;
const onReals =
  (name: RealFunction): Rule =>
  (r, a) =>
    real(r.apply(name, realOf(a)));
const quotient =
  (top: RealFunction | undefined, bottom: RealFunction): Rule =>
  (r, a) =>
    real(r.divide(top ? r.apply(top, realOf(a)) : ONE, r.apply(bottom, realOf(a))));

const RULES: Record<Operation, Rule> = {
  add,
  multiply,
  divide,
  power,
  exp,
  ln,
  negate: (_, a) => opposite(a),
  log: (r, a, base) => divide(r, ln(r, a), ln(r, base)),
  abs: (r, a) => real(modulus(r, a)),
  floor: (r, a) => real(whole(r.floor(realOf(a)))),
  ceil: (r, a) => real(whole(-r.floor(negated(realOf(a))))),
  max: (r, a, b) => (r.compare(realOf(a), realOf(b)) < 0 ? b : a),
  min: (r, a, b) => (r.compare(realOf(a), realOf(b)) > 0 ? b : a),
  factorial: (r, a) => real(whole(fallingProduct(naturalOf(r, a), naturalOf(r, a), 1n, r.work))),
  doubleFactorial: (r, a) => real(whole(fallingProduct(naturalOf(r, a), (naturalOf(r, a) + 1n) / 2n, 2n, r.work))),
  binomial: (r, n, k) => real(binomial(r, naturalOf(r, n), naturalOf(r, k))),
  sin: onReals('sin'),
  cos: onReals('cos'),
  tan: quotient('sin', 'cos'),
  cot: quotient('cos', 'sin'),
  sec: quotient(undefined, 'cos'),
  csc: quotient(undefined, 'sin'),
  arcsin: onReals('asin'),
  arccos: onReals('acos'),
  arctan: onReals('atan'),
  sinh: onReals('sinh'),
  cosh: onReals('cosh'),
  tanh: quotient('sinh', 'cosh'),
};

/** An assignment of a value to each variable. */
export type Point = (variable: string) => Rational;

function seriesValue(r: Reals, { by, counter, operands }: Expression & { kind: 'series' }, point: Point): Complex {
  const [from, to] = operands.slice(0, 2).map((bound) => naturalOf(r, evaluate(r, bound, point)));
  let total = real(by === 'add' ? ZERO : ONE);
  for (let i = from!; i <= to!; i++) {
    const term = evaluate(r, operands[2], (variable) => (variable === counter ? whole(i) : point(variable)));
    total = RULES[by](r, total, term);
  }
  return total;
}

export function evaluate(r: Reals, expression: Expression, point: Point = () => ZERO): Complex {
  r.work.spend(1);
  switch (expression.kind) {
    case 'number':
      return real(decimalValue(expression.digits, expression.repeating ?? '', r.work));
    case 'variable':
      if (!expression.index) return real(point(expression.name));
      return real(point(`${expression.name}_${naturalOf(r, evaluate(r, expression.index, point))}`));
    case 'series':
      return seriesValue(r, expression, point);
    case 'constant':
      if (expression.name === 'i') return { re: ZERO, im: ONE };
      return real(expression.name === 'pi' ? r.pi() : r.apply('exp', ONE));
    default: {
      const [a, b] = expression.operands.map((operand) => evaluate(r, operand, point));
      return RULES[expression.kind](r, a!, b ?? a!);
    }
  }
}

export function nodesOf(expression: Expression, nodes: Expression[] = []): Expression[] {
  nodes.push(expression);
  if ('operands' in expression) for (const operand of expression.operands) nodesOf(operand, nodes);
  return nodes;
}

export function variablesOf(expression: Expression): string[] {
  return [...new Set(nodesOf(expression).flatMap((node) => (node.kind === 'variable' ? [node.name] : [])))].sort();
}

/**
 * Where expressions are compared. Smooth ones that agree at a few arbitrary points agree everywhere. Those with steps
 * or corners get more points: integers where they count things, and both signs where they take absolute values.
 */
function pointsFor(r: Reals, expressions: Expression[]): Point[] {
  const kinds = new Set<string>(expressions.flatMap((expression) => nodesOf(expression).map((node) => node.kind)));
  if (!kinds.has('variable')) return [() => ZERO];
  const counting = ['factorial', 'doubleFactorial', 'binomial', 'series'].some((kind) => kinds.has(kind));
  const stepped = kinds.has('floor') || kinds.has('ceil');
  const cornered = ['abs', 'max', 'min'].some((kind) => kinds.has(kind));
  return Array.from(
    { length: counting || stepped || cornered ? UNEVEN_POINTS : SMOOTH_POINTS },
    (_, index) => (variable) => {
      const draw = seedOf(variable, index);
      // Integers from 1 to 30; or fractions of either sign; or positive fractions. The prime denominators avoid special
      // values such as 1/2, and the powers of 4 spread the points over several magnitudes.
      if (counting || (stepped && /^[kmn]$/i.test(variable))) return whole(1 + (draw % 30));
      if (cornered || stepped) return fraction(BigInt((draw % 2003) - 1001) * 4n ** BigInt(index % 4), 499n, r.work);
      return fraction(BigInt(1 + (draw % 996)) * 4n ** BigInt(index), 997n, r.work);
    },
  );
}

/** A root or an inverse can hide a corner: the square root of x^2 is |x|, and arcsin(sin x) is a zigzag. */
function mayHideCorner(node: Expression): boolean {
  if (!('operands' in node) || variablesOf(node.operands[0]!).length === 0) return false;
  if (node.kind !== 'power') return node.kind.startsWith('arc');
  const exponent = node.operands[1]!;
  const isFraction = (part: Expression): boolean =>
    part.kind === 'divide' || (part.kind === 'number' && part.digits.includes('.'));
  return variablesOf(exponent).length === 0 && nodesOf(exponent).some(isFraction);
}

const isExponential = (node: Expression): boolean =>
  node.kind === 'power'
    ? variablesOf(node.operands[1]!).length > 0
    : ['exp', 'sinh', 'cosh', 'tanh'].includes(node.kind);

/**
 * Extra points at which a hidden corner shows. Each variable in turn is negative or large, while the others stay as at
 * `usual`. At the last point all are negative.
 */
function outlyingPoints(r: Reals, expressions: Expression[], usual: Point): Point[] {
  const variables = [...new Set(expressions.flatMap(variablesOf))];
  // An exponential would overflow far from zero.
  const far = expressions.some((each) => nodesOf(each).some(isExponential)) ? 4 : 200;
  const scaled = (name: string, size: number): Rational =>
    fraction(BigInt(size * (997 + (seedOf(name) % 499))), 1994n, r.work);
  const single = variables.slice(0, MAX_OUTLYING_VARIABLES).flatMap((chosen) =>
    [-1, -far, far].map(
      (size): Point =>
        (name) =>
          name === chosen ? scaled(name, size) : usual(name),
    ),
  );
  return [...single, (name) => scaled(name, -1)];
}

/**
 * The values at a point, if no root or logarithm there leaves the real numbers. Elsewhere the rules that everyone uses,
 * such as sqrt(x) sqrt(y) = sqrt(xy), do not hold.
 */
function realValuesAt(r: Reals, expressions: Expression[], point: Point): Complex[] | undefined {
  const risky = expressions
    .flatMap((each) => nodesOf(each))
    .filter(({ kind }) => ['power', 'ln', 'log'].includes(kind));
  try {
    if (!risky.every((node) => isReal(evaluate(r, node, point)))) return undefined;
    return expressions.map((expression) => evaluate(r, expression, point));
  } catch (error) {
    // At an outlying point, a value may also be too large to compute.
    if (error instanceof Unreadable) return undefined;
    throw error;
  }
}

/** For each point at which all are defined, the values of the expressions. */
export function sampled(r: Reals, expressions: Expression[]): Complex[][] {
  const points = pointsFor(r, expressions);
  const at = (point: Point): Complex[] => expressions.map((expression) => evaluate(r, expression, point));
  if (points.length === 1) return points.map(at);
  const rows = points.map((point) => attempt(() => at(point))).filter((row) => row !== undefined);
  if (rows.length === 0) throw new Undefined('its value is undefined');
  if (points.length > SMOOTH_POINTS || !expressions.some((each) => nodesOf(each).some(mayHideCorner))) return rows;
  const outlying = outlyingPoints(r, expressions, points[0]!);
  return [...rows, ...outlying.map((point) => realValuesAt(r, expressions, point)).filter((row) => row !== undefined)];
}
