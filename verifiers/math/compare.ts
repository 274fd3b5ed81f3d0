/** Decides whether two parsed answers are mathematically the same. */
import { type Answer, nameOf, type Relation, type Scalar } from './answer.ts';
import { divide, equal, isReal, isZero, modulus, real } from './complex.ts';
import { evaluate, sampled, variablesOf } from './evaluate.ts';
import { difference, type Expression, operation } from './expression.ts';
import { attempt } from './limits.ts';
import { decimalValue } from './rational.ts';
import { type Reals, sign } from './reals.ts';

export interface Leniency {
  /** A decimal with at least this many significant places may stand for the value that rounds to it. */
  decimals: number;
  /** Relative; for data whose gold answers are measurements. */
  tolerance: number;
}

type Of<Kind extends Answer['kind']> = Answer & { kind: Kind };

/** The digits of a number that is written as one, with or without a sign. */
function literal(expression: Expression): string | undefined {
  if (expression.kind === 'negate') return literal(expression.operands[0]!);
  return expression.kind === 'number' && !expression.repeating ? expression.digits : undefined;
}

const placesOf = (expression: Expression): string => literal(expression)?.split('.')[1] ?? '';
const scaled = ({ value, scale }: Scalar): Expression => (scale ? operation('multiply', value, scale) : value);

function relationIn(answer: Answer): Relation | undefined {
  if (answer.kind === 'named') return answer.relation;
  return answer.kind === 'relation' ? answer : undefined;
}

/** `x` and `y` name different things, as do `f(x)` and `g(x)`; `y`, `f(x)` and `Area` may all name the same. */
function namesClash(a: string, b: string): boolean {
  // 0 for a function such as f(x), 2 for a single letter or a LaTeX symbol, and 1 for a word.
  const shape = (name: string): number => (name.includes('(') ? 0 : Number(/^\\|^.(?:_|$)/.test(name)) + 1);
  return a.toLowerCase() !== b.toLowerCase() && shape(a) === shape(b);
}

/** The items of something that can stand for a tuple, in order. */
function sequenceOf(answer: Answer): Answer[] | undefined {
  if (answer.kind === 'tuple') return /^(?:\(\)|\[\])$/.test(answer.brackets) ? answer.items : undefined;
  if (answer.kind === 'matrix') {
    if (answer.rows.length === 1 || answer.rows.every((row) => row.length === 1)) return answer.rows.flat();
    return answer.rows.map((items) => ({ kind: 'tuple', brackets: '[]', items }));
  }
  if (answer.kind !== 'list') return undefined;
  const isCoordinates = namesUnknowns(answer) && answer.items.every((item) => /^[x-z]$/.test(nameOf(item)!));
  return isCoordinates ? answer.items.toSorted((a, b) => (nameOf(a)! < nameOf(b)! ? -1 : 1)) : answer.items;
}

/** `x = 1, y = 2`, where the values cannot change places; but not the roots `x_1 = 1, x_2 = 2`. */
function namesUnknowns({ items }: { items: Answer[] }): boolean {
  const names = items.map((item) => nameOf(item)?.replace(/_\d$/, ''));
  return !names.includes(undefined) && new Set(names).size === items.length;
}

export class Comparison {
  readonly #r: Reals;
  readonly #leniency: Leniency;

  constructor(reals: Reals, leniency: Leniency) {
    this.#r = reals;
    this.#leniency = leniency;
  }

  same(gold: Answer, given: Answer): boolean {
    this.#r.work.spend(1);
    if (gold.kind === 'option') return this.#sameOption(gold, given);
    if (given.kind === 'option') return this.#sameOption(given, gold);
    if (gold.kind === 'restated') return this.#readings(gold).some((reading) => this.same(reading, given));
    if (given.kind === 'restated') return this.#readings(given).some((reading) => this.same(gold, reading));
    if (given.kind === 'list' && !('items' in gold) && gold.kind !== 'matrix') {
      if (gold.kind === 'named' && 'items' in gold.value) return this.same(gold.value, given);
      return !namesUnknowns(given) && given.items.every((item) => this.same(gold, item));
    }
    if (gold.kind === 'relation' || given.kind === 'relation') return this.#sameRelation(gold, given);
    if (gold.kind === 'named' && given.kind === 'named') {
      const sameValue = !namesClash(gold.name, given.name) && this.same(gold.value, given.value);
      return (
        (sameValue && (gold.name === given.name || !(gold.isLabel || given.isLabel))) || this.#sameRelation(gold, given)
      );
    }
    if (gold.kind === 'named') return !gold.isLabel && this.same(gold.value, given);
    if (given.kind === 'named') return this.same(gold, given.value);
    if (gold.kind === 'text') return given.kind === 'text' && gold.text === given.text;
    if (gold.kind === 'scalar' && given.kind === 'scalar') return this.#sameScalar(gold, given);
    return this.#sameCollection(gold, given);
  }

  #sameOption(option: Of<'option'>, other: Answer): boolean {
    if (other.kind === 'option') return option.letter === other.letter;
    if (other.kind === 'scalar' && other.value.kind === 'variable') return other.value.name === option.letter;
    return this.same(option.value, other);
  }

  /**
   * Both sides of an answer such as `1/2 = 0.5`, if they agree. A false equation gives neither, since it would
   * otherwise count as two guesses.
   */
  #readings({ first, last, rounded }: Of<'restated'>): Scalar[] {
    if (this.#sameScalar({ ...first, unit: undefined }, last) || this.#roundsTo(first.value, last.value, rounded)) {
      return [first, last];
    }
    return [];
  }

  #roundsTo(value: Expression, decimal: Expression, allowInteger: boolean): boolean {
    const places = placesOf(decimal).length;
    if (literal(decimal) === undefined || (places === 0 && !allowInteger) || variablesOf(value).length > 0)
      return false;
    const error = modulus(this.#r, evaluate(this.#r, difference(value, decimal)));
    return this.#r.compare(error, { n: 1n, d: 2n * 10n ** BigInt(places) }) <= 0;
  }

  #sameScalar(gold: Scalar, given: Scalar): boolean {
    if (gold.unit && given.unit && gold.unit !== given.unit && !(gold.scale || given.scale)) return false;
    if (gold.scale === given.scale) return this.#sameValue(gold.value, given.value);
    const unscaled = !(gold.scale && given.scale) && !(gold.unit && given.unit);
    return (unscaled && this.#sameValue(gold.value, given.value)) || this.#sameValue(scaled(gold), scaled(given));
  }

  #sameValue(gold: Expression, given: Expression): boolean {
    const values = attempt(() => sampled(this.#r, [gold, given]));
    if (!values) return false;
    if (values.every(([a, b]) => equal(this.#r, a!, b!))) return true;
    if (this.#standsFor(given, gold) || this.#standsFor(gold, given) || this.#isFloatOf(gold, given)) return true;
    if (this.#leniency.tolerance === 0 || (literal(gold) !== undefined && !placesOf(gold))) return false;
    const tolerance = real(decimalValue(this.#leniency.tolerance.toFixed(20), '', this.#r.work));
    return values.every(([a, b]) => {
      if (isZero(a!)) return isZero(b!);
      const ratio = divide(this.#r, b!, a!);
      const error = modulus(this.#r, { re: this.#r.subtract(ratio.re, { n: 1n, d: 1n }), im: ratio.im });
      return this.#r.compare(error, tolerance.re) <= 0;
    });
  }

  /** 0.333333 stands for 1/3. Two numbers that are both written out in digits must be equal. */
  #standsFor(decimal: Expression, value: Expression): boolean {
    const places = /^0*\./.test(literal(decimal) ?? '') ? placesOf(decimal).replace(/^0+/, '') : placesOf(decimal);
    return (
      places.length >= this.#leniency.decimals && literal(value) === undefined && this.#roundsTo(value, decimal, false)
    );
  }

  /**
   * A gold answer such as 0.30000000000000004 has a floating-point error. It is also compared with its last digits
   * rounded off.
   */
  #isFloatOf(gold: Expression, given: Expression): boolean {
    const digits = literal(gold) ?? '';
    const significant = digits.replace('.', '').replace(/^0+/, '').length;
    if (significant < 16 || significant > 17 || !/\.\d*(?:0{8}|9{8})\d{1,2}$/.test(digits)) return false;
    const meant: Expression = { kind: 'number', digits: Number(digits).toFixed(placesOf(gold).length - 4) };
    const signed = gold.kind === 'negate' ? operation('negate', meant) : meant;
    return sampled(this.#r, [signed, given]).every(([a, b]) => equal(this.#r, a!, b!));
  }

  /** Two relations are the same if one is a constant multiple of the other; a positive one, for inequalities. */
  #sameRelation(gold: Answer, given: Answer): boolean {
    const [a, b] = [gold, given].map(relationIn);
    if (!a || !b || a.sign !== b.sign) return false;
    const values = attempt(() => sampled(this.#r, [a.value, b.value])) ?? [];
    if (values.some(([x, y]) => isZero(x!) !== isZero(y!))) return false;
    const ratios = values.filter(([x]) => !isZero(x!)).map(([x, y]) => divide(this.#r, y!, x!));
    const [ratio] = ratios;
    if (!ratio || ratios.length < 2 || !ratios.every((other) => equal(this.#r, ratio, other))) return false;
    return a.sign === '=' || a.sign === '≠' || (isReal(ratio) && sign(ratio.re) > 0);
  }

  #sameCollection(gold: Answer, given: Answer): boolean {
    if (gold.kind === 'scalar' || given.kind === 'scalar') {
      const [a, b] = [gold, given].map(ratioAsFraction);
      return a !== undefined && b !== undefined && this.#sameScalar(a, b);
    }
    if (gold.kind === 'tuple' && given.kind === 'tuple') {
      const isInterval = gold.items.length === 2 || gold.brackets === ':' || given.brackets === ':';
      return (gold.brackets === given.brackets || !isInterval) && this.#inOrder(gold.items, given.items);
    }
    if (gold.kind === 'matrix' && given.kind === 'matrix') {
      return gold.rows.length === given.rows.length && gold.rows.every((row, i) => this.#inOrder(row, given.rows[i]!));
    }
    if ('items' in gold && 'items' in given && gold.kind !== 'tuple' && given.kind !== 'tuple') {
      if (namesUnknowns(gold) === namesUnknowns(given)) return this.#inAnyOrder(gold, given);
    }
    const [a, b] = [sequenceOf(gold), sequenceOf(given)];
    return a !== undefined && b !== undefined && this.#inOrder(a, b);
  }

  #inOrder(gold: Answer[], given: Answer[]): boolean {
    return gold.length === given.length && gold.every((item, i) => this.same(item, given[i]!));
  }

  /** Repeats count in a list, such as one of roots, but not in a set or a union. */
  #inAnyOrder(gold: Of<'list' | 'set' | 'union'>, given: Of<'list' | 'set' | 'union'>): boolean {
    if (gold.kind !== 'list') {
      const isCovered = gold.items.every((a) => given.items.some((b) => this.same(a, b)));
      return isCovered && given.items.every((b) => gold.items.some((a) => this.same(a, b)));
    }
    if (gold.items.length !== given.items.length) return false;
    const left = [...given.items];
    return gold.items.every((item) => {
      const at = left.findIndex((candidate) => this.same(item, candidate));
      return at >= 0 && left.splice(at, 1).length === 1;
    });
  }
}

function ratioAsFraction(answer: Answer): Scalar | undefined {
  if (answer.kind === 'scalar') return answer;
  if (answer.kind !== 'tuple' || answer.brackets !== ':' || answer.items.length !== 2) return undefined;
  const [top, bottom] = answer.items as [Scalar, Scalar];
  return bottom.unit ? undefined : { kind: 'scalar', value: operation('divide', top.value, bottom.value) };
}
