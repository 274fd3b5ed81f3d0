/** Exact fractions of BigInts. Each operation is charged to a budget of work, roughly by its number of digits. */
import { BeyondLimit, LIMITS, Undefined, type Work } from './limits.ts';

/** In lowest terms, with a positive denominator. */
export interface Rational {
  n: bigint;
  d: bigint;
}

export const whole = (n: bigint | number): Rational => ({ n: BigInt(n), d: 1n });
export const magnitude = (n: bigint): bigint => (n < 0n ? -n : n);

/** The number of decimal digits, as a real number. Printing a huge integer in decimal would be slow. */
export function digitsOf(n: bigint): number {
  const size = Math.abs(Number(n));
  return Number.isFinite(size) ? Math.log10(size || 1) : n.toString(16).length * Math.log10(16);
}

export function checkDigits(digits: number): void {
  if (!(digits <= LIMITS.exactDigits)) throw new BeyondLimit(`a number has over ${LIMITS.exactDigits} digits`);
}

export function fraction(n: bigint, d: bigint, work: Work): Rational {
  if (d === 0n) throw new Undefined('it divides by zero');
  const digits = Math.max(digitsOf(n), digitsOf(d));
  checkDigits(digits);
  work.spend(1 + digits / 10);
  let [a, b] = [magnitude(n), magnitude(d)];
  while (b > 1n) {
    work.spend(0.1 + digits / 1000);
    [a, b] = [b, a % b];
  }
  const divisor = (b === 1n ? 1n : a) * (d < 0n ? -1n : 1n);
  return { n: n / divisor, d: d / divisor };
}

export function raised(base: Rational, exponent: bigint, work: Work): Rational {
  if (exponent < 0n) return raised(fraction(base.d, base.n, work), -exponent, work);
  if (base.d === 1n && magnitude(base.n) <= 1n && exponent > 0n) return whole(base.n ** (2n - (exponent % 2n)));
  const digits = Math.max(digitsOf(base.n), digitsOf(base.d)) * Number(exponent);
  checkDigits(digits);
  work.spend(1 + digits / 10);
  return { n: base.n ** exponent, d: base.d ** exponent };
}

export function floorOf({ n, d }: Rational): bigint {
  return n / d - (n % d < 0n ? 1n : 0n);
}

/** top · (top - step) · (top - 2 step) ..., with `count` factors. */
export function fallingProduct(top: bigint, count: bigint, step: bigint, work: Work): bigint {
  const digits = Number(count) * digitsOf(magnitude(top) + 1n);
  checkDigits(digits);
  work.spend(Number(count) * (1 + digits / 10_000));
  let product = 1n;
  for (let i = 0n; i < count; i++) product *= top - i * step;
  return product;
}

/** The value of digits such as `12.5`, with `repeating` recurring after them. */
export function decimalValue(digits: string, repeating: string, work: Work): Rational {
  const [before = '', after = ''] = digits.split('.');
  if (!after && !repeating) return whole(BigInt(before));
  const scale = 10n ** BigInt(after.length);
  const nines = repeating ? 10n ** BigInt(repeating.length) - 1n : 1n;
  return fraction(BigInt(before + after) * nines + BigInt(repeating), scale * nines, work);
}
