import { seedOf } from '../../core/random.ts';
import type { Answer } from './answer.ts';
import { type Complex, divide, isReal, isZero, modulus, real } from './complex.ts';
import { sampled, variablesOf } from './evaluate.ts';
import { type Expression, operation } from './expression.ts';
import { isExact, type Real, type Reals, sign } from './reals.ts';

function realText(r: Reals, x: Real): string {
  const value = r.simplest(x);
  if (isExact(value)) return value.d === 1n ? `${value.n}` : `${value.n}/${value.d}`;
  return `${value.toSignificantDigits(Math.max(value.e, 0) + 16)}…`;
}

function complexText(r: Reals, z: Complex): string {
  if (isReal(z)) return realText(r, z.re);
  return `${realText(r, z.re)}${sign(z.im) > 0 ? '+' : ''}${realText(r, z.im)}i`;
}

/**
 * An expression with variables is spelt as a hash of its values at the sample points, so (x+1)^2 and x^2+2x+1 are spelt
 * alike.
 */
function valuesText(r: Reals, expression: Expression, values: Complex[]): string {
  const texts = values.map((value) => complexText(r, value));
  if (new Set(texts).size === 1) return texts[0]!;
  return expression.kind === 'variable'
    ? expression.name
    : `f(${variablesOf(expression)})#${seedOf(...texts).toString(36)}`;
}

const valuesOf = (r: Reals, expression: Expression): Complex[] => sampled(r, [expression]).flat();

/**
 * A canonical spelling, which equal answers share, for majority voting. Throws Unreadable if the answer has no value.
 */
export function canonical(r: Reals, answer: Answer): string {
  const each = (items: Answer[]): string[] => items.map((item) => canonical(r, item));
  switch (answer.kind) {
    case 'text':
      return answer.text;
    case 'option':
      return answer.letter;
    case 'scalar': {
      const isMultiple = answer.scale?.kind === 'number';
      const value = isMultiple ? operation('multiply', answer.value, answer.scale!) : answer.value;
      return valuesText(r, value, valuesOf(r, value));
    }
    case 'named':
      return canonical(r, answer.value);
    case 'restated':
      return canonical(r, answer.rounded ? answer.first : answer.last);
    case 'relation': {
      const values = valuesOf(r, answer.value);
      const first = values.find((value) => !isZero(value));
      const unit = first && (/[<≤]/.test(answer.sign) ? real(modulus(r, first)) : first);
      const normalised = unit ? values.map((value) => divide(r, value, unit)) : values;
      return `${valuesText(r, answer.value, normalised)} ${answer.sign} 0`;
    }
    case 'tuple':
      if (answer.brackets === ':') return each(answer.items).join(':');
      return `${answer.brackets[0]}${each(answer.items).join(', ')}${answer.brackets[1]}`;
    case 'matrix':
      if (answer.rows.every((row) => row.length === 1)) return `(${each(answer.rows.flat()).join(', ')})`;
      return `[${answer.rows.map((row) => `[${each(row).join(', ')}]`).join(', ')}]`;
    default: {
      const names = answer.items.map((item) => (item.kind === 'named' ? `${item.name}=` : ''));
      const keepsNames = !names.includes('') && new Set(names).size > 1;
      const items = each(answer.items).map((item, i) => (keepsNames ? names[i] + item : item));
      return [...new Set(items)].sort().join(answer.kind === 'union' ? ' ∪ ' : ', ');
    }
  }
}

/** Whether a spelling holds a hash of values, which is good for voting and says nothing to a reader. */
export const isHashed = (spelling: string): boolean => /f\([^#]*\)#/.test(spelling);
