/** Parses cleaned LaTeX or plain algebra into an expression tree. */
import { BeyondLimit, LIMITS, Unreadable } from './limits.ts';
import { FUNCTIONS, type FunctionName, GREEK, isWord } from './vocabulary.ts';

export type Operation =
  | Exclude<FunctionName, 'sqrt' | 'cbrt' | 'lg'>
  | ('add' | 'multiply' | 'divide' | 'power' | 'negate' | 'factorial' | 'doubleFactorial');

export type Expression =
  | { kind: 'number'; digits: string; repeating?: string }
  /** Inside a sum, a subscript is an `index` that takes each value in turn. */
  | { kind: 'variable'; name: string; index?: Expression }
  | {
      kind: 'series';
      by: 'add' | 'multiply';
      counter: string;
      operands: [from: Expression, to: Expression, term: Expression];
    }
  | { kind: 'constant'; name: 'pi' | 'e' | 'i' }
  | { kind: Operation; operands: Expression[] };

export const number = (digits: string | number): Expression => ({ kind: 'number', digits: String(digits) });
export const operation = (kind: Operation, ...operands: Expression[]): Expression => ({ kind, operands });
export const difference = (a: Expression, b: Expression): Expression => operation('add', a, operation('negate', b));
export const DEGREE = operation('divide', { kind: 'constant', name: 'pi' }, number(180));
export const PERCENT = operation('divide', number(1), number(100));
const root = (radicand: Expression, degree: Expression): Expression =>
  operation('power', radicand, operation('divide', number(1), degree));

const FUNCTION = new RegExp(`[\\\\"]?(${FUNCTIONS.toSorted((a, b) => b.length - a.length).join('|')})`, 'y');
const SYMBOL = new RegExp(`\\\\?(${GREEK.join('|')})|\\\\(ell|hbar)`, 'y');
/** The start of an implied factor, as in `2x` or `2\pi`. Closing commands and infix ones start none. */
const FACTOR_START = /[\d.\p{L}"({[]|\\(?!rfloor|rceil|choose|over\b|\})/uy;
const BRACKETS: [open: RegExp, close: RegExp, operation?: Operation][] = [
  [/\(/y, /\)/y],
  [/\[/y, /\]/y],
  [/\\lfloor/y, /\\rfloor/y, 'floor'],
  [/\\lceil/y, /\\rceil/y, 'ceil'],
];

/** Recursive descent over characters, because LaTeX splits digits as it likes: \frac12 is a half. */
class Parser {
  readonly #text: string;
  #at = 0;
  #depth = 0;
  #terms = 0;
  /** How many `|` are open. Inside one, the next bar closes it and starts no factor. */
  #openBars = 0;
  /** The index variables of the enclosing sums and products. */
  readonly #counters: string[] = [];

  constructor(text: string) {
    this.#text = text;
  }

  whole(): Expression {
    const expression = this.#group();
    this.#expect(/$/y);
    return expression;
  }

  #peek(pattern: RegExp): RegExpExecArray | null {
    while (this.#text[this.#at] === ' ') this.#at++;
    pattern.lastIndex = this.#at;
    return pattern.exec(this.#text);
  }

  #take(pattern: RegExp): RegExpExecArray | null {
    const match = this.#peek(pattern);
    if (match) this.#at += match[0].length;
    return match;
  }

  #expect(pattern: RegExp): RegExpExecArray {
    const match = this.#take(pattern);
    if (match) return match;
    const rest = this.#text.slice(this.#at, this.#at + 20).replaceAll('"', '');
    throw new Unreadable(rest ? `"${rest}" is not understood` : 'it ends too soon');
  }

  #nested(parse: () => Expression): Expression {
    if (++this.#depth > 2 * LIMITS.nesting) throw new BeyondLimit(`it is nested over ${LIMITS.nesting} deep`);
    const expression = parse();
    this.#depth--;
    return expression;
  }

  #countTerm(): void {
    if (++this.#terms > LIMITS.terms) throw new BeyondLimit(`it has over ${LIMITS.terms} terms`);
  }

  #closedBy(close: RegExp): Expression {
    const outerBars = this.#openBars;
    this.#openBars = 0;
    const inner = this.#group();
    this.#openBars = outerBars;
    this.#expect(close);
    return inner;
  }

  #group(): Expression {
    const top = this.#sum();
    const infix = this.#take(/\\(over|choose)(?![a-z])/y);
    return infix ? operation(infix[1] === 'over' ? 'divide' : 'binomial', top, this.#sum()) : top;
  }

  #sum(): Expression {
    let sum = this.#product();
    while (this.#peek(/[-+]/y)) sum = operation('add', sum, this.#product());
    return sum;
  }

  #product(): Expression {
    let product = this.#signed(() => this.#power());
    for (;;) {
      const sign = this.#take(/[*/]/y)?.[0];
      if (!sign && !this.#factorFollows()) return product;
      const factor = this.#signed(() => this.#power());
      product = operation(sign === '/' ? 'divide' : 'multiply', product, factor);
    }
  }

  #factorFollows(): boolean {
    if (this.#peek(/\|/y)) return this.#openBars === 0;
    // "3 4" is two answers, and "x2" is no product.
    return !this.#peek(/(?<=[\d.] ?|(?<!\\[a-z]*)[A-Za-z])[\d.]/y) && this.#peek(FACTOR_START) !== null;
  }

  #signed(parse: () => Expression): Expression {
    const signs = this.#take(/[-+](?: ?[-+])?/y)?.[0] ?? '';
    return signs.split('-').length === 2 ? operation('negate', parse()) : parse();
  }

  #power(): Expression {
    let base = this.#atom();
    for (let mark = this.#take(/!!?|°|%/y); mark; mark = this.#take(/!!?|°|%/y)) {
      this.#countTerm();
      if (mark[0].startsWith('!')) base = operation(mark[0] === '!' ? 'factorial' : 'doubleFactorial', base);
      else base = operation('multiply', base, mark[0] === '%' ? PERCENT : DEGREE);
    }
    if (!this.#take(/\^/y)) return base;
    const exponent = this.#nested(() => this.#signed(() => this.#power()));
    return base.kind === 'constant' && base.name === 'e'
      ? operation('exp', exponent)
      : operation('power', base, exponent);
  }

  /** An argument of a LaTeX command: a group or one character. */
  #argument(): Expression {
    const digit = this.#take(/\d/y);
    return digit ? number(digit[0]) : this.#atom(false);
  }

  #atom(mixed = true): Expression {
    this.#countTerm();
    const word = this.#peek(/(?<![A-Za-z])"?[A-Za-z]{2,}/y)?.[0];
    if (word && isWord(word)) throw new Unreadable(`the word "${word.replace('"', '')}" is not understood`);
    return this.#nested(() => this.#number(mixed) ?? this.#bracketed() ?? this.#command() ?? this.#symbol());
  }

  #number(mixed: boolean): Expression | undefined {
    // A recurring decimal: 0.1\overline{6}, or 0.\dot{1}4\dot{2} with a dot on its first and last repeated digits.
    const recurring = this.#take(/(\d*\.\d*) ?\\(?:overline|bar|dot) ?(?:\{(\d+)\}|(\d))(?:(\d*)\\dot ?\{?(\d)\}?)?/y);
    if (recurring) return { kind: 'number', digits: recurring[1]!, repeating: recurring.slice(2).join('') };
    const isExponent = this.#peek(/(?<=\^ ?-?)/y);
    const match = this.#take(/(\d*\.\d+|\d+)(?:[eE]([-+]?)(\d+))?/y);
    if (!match) return undefined;
    const value = number(match[1]!);
    if (match[3]) {
      const exponent = match[2] === '-' ? operation('negate', number(match[3])) : number(match[3]);
      return operation('multiply', value, operation('power', number(10), exponent));
    }
    return (mixed && !isExponent && !match[1]!.includes('.') && this.#mixedNumber(value)) || value;
  }

  /** `2\frac{1}{3}` and `2 1/3` are sums, if the fraction is proper. */
  #mixedNumber(integer: Expression): Expression | undefined {
    const part = this.#peek(/\\frac ?(?:\{ ?(\d+) ?\}|(\d)) ?(?:\{ ?(\d+) ?\}|(\d))|(\d+) ?\/ ?(\d+)/y);
    const [top, bottom] = part?.slice(1).filter(Boolean) ?? [];
    if (!part || BigInt(top!) >= BigInt(bottom!)) return undefined;
    this.#at += part[0].length;
    return operation('add', integer, operation('divide', number(top!), number(bottom!)));
  }

  #bracketed(): Expression | undefined {
    if (this.#take(/\{/y)) return this.#closedBy(/\}/y);
    for (const [open, close, kind] of BRACKETS) {
      if (this.#take(open)) return kind ? operation(kind, this.#closedBy(close)) : this.#closedBy(close);
    }
    if (!this.#take(/\|/y)) return undefined;
    this.#openBars++;
    const inner = this.#sum();
    this.#expect(/\|/y);
    this.#openBars--;
    return operation('abs', inner);
  }

  #command(): Expression | undefined {
    const pair = this.#take(/\\(frac|binom)/y);
    if (pair) return operation(pair[1] === 'frac' ? 'divide' : 'binomial', this.#argument(), this.#argument());
    const series = this.#take(/\\(sum|prod) ?_ ?\{ ?([a-z]) ?=/y);
    if (series) return this.#series(series[1] === 'sum' ? 'add' : 'multiply', series[2]!);
    const name = this.#take(FUNCTION)?.[1] as FunctionName | undefined;
    if (name === 'sqrt' || name === 'cbrt') {
      const degree = this.#take(/\[/y) ? this.#closedBy(/\]/y) : number(name === 'sqrt' ? 2 : 3);
      return root(this.#atom(false), degree);
    }
    if (name !== 'max' && name !== 'min' && name !== 'binomial') return name && this.#call(name);
    this.#expect(/\(|\\\{/y);
    let result = this.#closedBy(/,/y);
    do result = operation(name, result, this.#sum());
    while (this.#take(/,/y));
    this.#expect(/\)|\\\}/y);
    return result;
  }

  #series(by: 'add' | 'multiply', counter: string): Expression {
    const from = this.#closedBy(/\} ?\^/y);
    const to = this.#argument();
    this.#counters.push(counter);
    const term = this.#product();
    this.#counters.pop();
    return { kind: 'series', by, counter, operands: [from, to, term] };
  }

  #call(name: Exclude<FunctionName, 'sqrt' | 'cbrt'>): Expression {
    const base = this.#take(/_/y) ? this.#argument() : number(10);
    const inverse = /^(sin|cos|tan)$/.test(name) && this.#take(/\^ ?(?:\{ ?- ?1 ?\}|-1)/y);
    const exponent = this.#take(/\^/y) ? this.#argument() : undefined;
    const argument = this.#peek(/[({]/y) ? this.#atom() : this.#bareArgument();
    const call =
      name === 'log' || name === 'lg'
        ? operation('log', argument, base)
        : operation(inverse ? (`arc${name}` as Operation) : name, argument);
    return exponent ? operation('power', call, exponent) : call;
  }

  /** In "\sin 2x \cos x" the argument runs up to the next function. */
  #bareArgument(): Expression {
    let argument = this.#signed(() => this.#power());
    while (this.#factorFollows() && !this.#peek(FUNCTION)) argument = operation('multiply', argument, this.#power());
    return argument;
  }

  #symbol(): Expression {
    const named = this.#take(SYMBOL) ?? this.#take(/\\(?:vec|hat|bar|dot|tilde|overline) ?\{[A-Za-z]+\}/y);
    const name = named ? (named[1] ?? named[0]) : this.#expect(/"?([A-Za-z])/y)[1]!;
    if (this.#counters.length > 0 && this.#take(/_/y)) return { kind: 'variable', name, index: this.#argument() };
    if (this.#counters.includes(name)) return { kind: 'variable', name };
    // A subscript or primes, as in x_1, a_{n+1} or f'.
    const index = this.#take(/'*_ ?(?:\{(?:[^{}]|\{[^{}]*\})*\}|\\[a-z]+|"[A-Za-z]+|\d+|\w)'*|'+/y)?.[0];
    if (index) return { kind: 'variable', name: name + index.replace(/[{}" ]/g, '') };
    return name === 'pi' || name === 'e' || name === 'i' ? { kind: 'constant', name } : { kind: 'variable', name };
  }
}

/** Takes text as `clean` leaves it. */
export function parseExpression(text: string): Expression {
  return new Parser(text).whole();
}
