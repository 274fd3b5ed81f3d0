/** Complex arithmetic over `Reals`, which is the `r` of each function. */
import { BeyondLimit, Undefined } from './limits.ts';
import { digitsOf, magnitude, raised, whole } from './rational.ts';
import { isExact, negated, ONE, type Real, type Reals, sign, ZERO } from './reals.ts';

const MAX_EXPONENT_DIGITS = 20;

export interface Complex {
  re: Real;
  im: Real;
}

export const real = (re: Real): Complex => ({ re, im: ZERO });
export const isReal = (z: Complex): boolean => sign(z.im) === 0;
export const isZero = (z: Complex): boolean => isReal(z) && sign(z.re) === 0;
export const opposite = (z: Complex): Complex => ({ re: negated(z.re), im: negated(z.im) });

export function equal(r: Reals, a: Complex, b: Complex): boolean {
  return r.compare(a.re, b.re) === 0 && r.compare(a.im, b.im) === 0;
}

export function add(r: Reals, a: Complex, b: Complex): Complex {
  return { re: r.add(a.re, b.re), im: r.add(a.im, b.im) };
}

export function multiply(r: Reals, a: Complex, b: Complex): Complex {
  return {
    re: r.subtract(r.multiply(a.re, b.re), r.multiply(a.im, b.im)),
    im: r.add(r.multiply(a.re, b.im), r.multiply(a.im, b.re)),
  };
}

const norm = (r: Reals, z: Complex): Real => r.add(r.multiply(z.re, z.re), r.multiply(z.im, z.im));

export function divide(r: Reals, a: Complex, b: Complex): Complex {
  if (isReal(b)) return { re: r.divide(a.re, b.re), im: isReal(a) ? ZERO : r.divide(a.im, b.re) };
  return divide(r, multiply(r, a, { re: b.re, im: negated(b.im) }), real(norm(r, b)));
}

export function modulus(r: Reals, z: Complex): Real {
  if (!isReal(z)) return r.root(norm(r, z), 2);
  return sign(z.re) < 0 ? negated(z.re) : z.re;
}

export function exp(r: Reals, z: Complex): Complex {
  const size = real(sign(z.re) === 0 ? ONE : r.apply('exp', z.re));
  return isReal(z) ? size : multiply(r, size, { re: r.apply('cos', z.im), im: r.apply('sin', z.im) });
}

/** The principal value. */
export function ln(r: Reals, z: Complex): Complex {
  const size = modulus(r, z);
  const re = r.apply('ln', size);
  if (isReal(z)) return { re, im: sign(z.re) < 0 ? r.pi() : ZERO };
  const angle = r.apply('acos', r.divide(z.re, size));
  return { re, im: sign(z.im) < 0 ? negated(angle) : angle };
}

function integerPower(r: Reals, base: Complex, exponent: bigint): Complex {
  if (isReal(base) && isExact(base.re)) return real(raised(base.re, exponent, r.work));
  if (exponent < 0n) return divide(r, real(ONE), integerPower(r, base, -exponent));
  if (digitsOf(exponent) > MAX_EXPONENT_DIGITS)
    throw new BeyondLimit(`an exponent has over ${MAX_EXPONENT_DIGITS} digits`);
  let result = real(ONE);
  for (const bit of exponent.toString(2)) {
    result = multiply(r, result, result);
    if (bit === '1') result = multiply(r, result, base);
  }
  return result;
}

/** An odd root of a negative number is the real one, as at school. */
export function power(r: Reals, base: Complex, exponent: Complex): Complex {
  const ratio = isReal(exponent) ? r.simplest(exponent.re) : undefined;
  if (ratio && isExact(ratio) && ratio.d === 1n) return integerPower(r, base, ratio.n);
  if (isZero(base)) {
    if (sign(exponent.re) > 0) return base;
    throw new Undefined('it divides by zero');
  }
  if (ratio && isExact(ratio) && isReal(base) && magnitude(ratio.d) < 100n) {
    const negative = sign(base.re) < 0;
    const size = modulus(r, base);
    if (ratio.d === 2n)
      return integerPower(r, negative ? { re: ZERO, im: r.root(size, 2) } : real(r.root(size, 2)), ratio.n);
    if (!negative || ratio.d % 2n === 1n) {
      const root = ratio.d === 3n ? r.root(size, 3) : r.apply('exp', r.divide(r.apply('ln', size), whole(ratio.d)));
      return integerPower(r, real(negative ? negated(root) : root), ratio.n);
    }
  }
  return exp(r, multiply(r, exponent, ln(r, base)));
}
