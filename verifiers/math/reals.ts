import { Decimal } from 'decimal.js';
import { BeyondLimit, LIMITS, Undefined, Work } from './limits.ts';
import { digitsOf, floorOf, fraction, type Rational, whole } from './rational.ts';

/** Exact until a root, π or a function makes that impossible. */
export type Real = Rational | Decimal;
export type RealFunction = 'ln' | 'exp' | 'sin' | 'cos' | 'asin' | 'acos' | 'atan' | 'sinh' | 'cosh';

export const ZERO = whole(0);
export const ONE = whole(1);
export const isExact = (x: Real): x is Rational => 'n' in x;

export function sign(x: Real): number {
  if (isExact(x)) return Number(x.n > 0n) - Number(x.n < 0n);
  return x.isZero() ? 0 : x.s;
}

export const negated = (x: Real): Real => (isExact(x) ? { n: -x.n, d: x.d } : x.neg());

/** The digits of precision that are kept beyond the size of the numbers involved. */
const GUARD_DIGITS = 40;
/** How many of the last digits rounding may spoil. A difference within them counts as zero. */
const NOISY_DIGITS = 10;
const decimals = LIMITS.precisions.map((precision) => Decimal.clone({ defaults: true, precision }));

/** The last convergent of a number's continued fraction whose denominator is at most a million. */
function nearFraction(x: number): [number, number] {
  let [n, d, previousN, previousD] = [Math.floor(x), 1, 1, 0];
  for (let rest = x - n; rest > 0; rest = (1 / rest) % 1) {
    const term = Math.floor(1 / rest);
    if (term * d + previousD > 1e6) break;
    [n, d, previousN, previousD] = [term * n + previousN, term * d + previousD, n, d];
  }
  return [n, d];
}

class NeedsPrecision extends Error {}

/**
 * Real arithmetic at one precision. It throws NeedsPrecision as soon as a number has too many digits for that
 * precision, so that a difference such as that of 10^50 and 10^50 + 1 is never lost in rounding.
 */
export class Reals {
  readonly work: Work;
  readonly #Decimal: typeof Decimal;

  constructor(level: number, work: Work) {
    this.work = work;
    this.#Decimal = decimals[level]!;
  }

  #spend(units: number): void {
    this.work.spend(units * (this.#Decimal.precision / LIMITS.precisions[0]) ** 2);
  }

  #need(digits: number): void {
    if (digits + GUARD_DIGITS > this.#Decimal.precision) throw new NeedsPrecision();
  }

  #checked(x: Decimal): Real {
    if (!x.isFinite()) throw new Undefined('its value is undefined');
    this.#need(Math.abs(x.e));
    return x.isZero() ? ZERO : x;
  }

  #isNoise(x: Decimal, exponent: number): boolean {
    return x.e < exponent - this.#Decimal.precision + NOISY_DIGITS;
  }

  decimal(x: Real): Decimal {
    this.#spend(2);
    if (!isExact(x)) return x;
    this.#need(digitsOf(x.n) + digitsOf(x.d));
    return new this.#Decimal(x.n.toString()).div(x.d.toString());
  }

  pi(): Real {
    return this.#Decimal.acos(-1);
  }

  add(a: Real, b: Real): Real {
    if (sign(a) === 0) return b;
    if (sign(b) === 0) return a;
    if (isExact(a) && isExact(b)) return fraction(a.n * b.d + b.n * a.d, a.d * b.d, this.work);
    const [x, y] = [this.decimal(a), this.decimal(b)];
    this.#need(Math.abs(x.e - y.e));
    const sum = x.plus(y);
    return this.#isNoise(sum, x.e) ? ZERO : this.#checked(sum);
  }

  subtract(a: Real, b: Real): Real {
    return this.add(a, negated(b));
  }

  multiply(a: Real, b: Real): Real {
    if (sign(a) === 0 || sign(b) === 0) return ZERO;
    if (isExact(a) && isExact(b)) return fraction(a.n * b.n, a.d * b.d, this.work);
    return this.#checked(this.decimal(a).times(this.decimal(b)));
  }

  divide(a: Real, b: Real): Real {
    if (sign(b) === 0) throw new Undefined('it divides by zero');
    if (isExact(a) && isExact(b)) return fraction(a.n * b.d, a.d * b.n, this.work);
    return this.#checked(this.decimal(a).div(this.decimal(b)));
  }

  compare(a: Real, b: Real): number {
    if (isExact(a) && isExact(b)) return sign(whole(a.n * b.d - b.n * a.d));
    return sign(this.subtract(a, b));
  }

  root(x: Real, degree: 2 | 3): Real {
    this.#spend(20);
    return this.#checked(degree === 2 ? this.decimal(x).sqrt() : this.decimal(x).cbrt());
  }

  apply(name: RealFunction, argument: Real): Real {
    // decimal.js works at over twice the precision here, and holds only 1,025 digits of π and ln 10.
    if (this.#Decimal.precision > LIMITS.precisions[1]) throw new NeedsPrecision();
    // The inverse trigonometric functions are the slowest.
    this.#spend(name.startsWith('a') ? 2000 : 500);
    const x = this.decimal(argument);
    if (name === 'exp' || name.endsWith('h')) this.#need(x.abs().toNumber() / Math.LN10);
    if (name === 'ln' && this.compare(x, ONE) === 0) return ZERO;
    const result = x[name]();
    const vanishes = (name === 'sin' || name === 'cos') && this.#isNoise(result, x.e);
    return vanishes ? ZERO : this.#checked(result);
  }

  floor(x: Real): bigint {
    const value = this.simplest(x);
    return isExact(value) ? floorOf(value) : BigInt(value.floor().toFixed());
  }

  /** The fraction that a value such as √2·√8 is, if it has a small denominator; otherwise the value itself. */
  simplest(x: Real): Real {
    if (isExact(x)) return x;
    const integer = x.floor();
    const [n, d] = nearFraction(x.minus(integer).toNumber());
    const near = { n: BigInt(integer.toFixed()) * BigInt(d) + BigInt(n), d: BigInt(d) };
    return this.compare(x, near) === 0 ? near : x;
  }
}

/** Runs a calculation at the lowest precision that suits its numbers. */
export function calculate<T>(calculation: (reals: Reals) => T): T {
  const work = new Work();
  for (let level = 0; level < decimals.length; level++) {
    try {
      return calculation(new Reals(level, work));
    } catch (error) {
      if (!(error instanceof NeedsPrecision)) throw error;
    }
  }
  throw new BeyondLimit('an irrational number needs too many digits');
}
