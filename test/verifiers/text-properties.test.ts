import fc from 'fast-check';
import { expect, test } from 'vitest';
import { finalAnswer } from '../../core/text/extract.ts';
import { choice } from '../../verifiers/choice.ts';
import { exact } from '../../verifiers/exact.ts';
import { math } from '../../verifiers/math/math.ts';
import { box, caller } from './text-support.ts';

const holds = (property, numRuns = 200) => fc.assert(property, { seed: 4, numRuns });
const [checkMath, checkExact, checkChoice] = [math, exact, choice].map(caller);
const verdict = (gold, answer) => checkMath(`${gold}`, box(answer)).verdict;
const integers = fc.integer({ min: 1, max: 900 }).chain((bits) => fc.bigInt(-(2n ** BigInt(bits)), 2n ** BigInt(bits)));
const positives = integers.map((n) => (n < 0n ? -n : n) + 1n);

const PIECES =
  String.raw`0 1 2 17 .5 000 , ; . - + * / ^ _ ! ' % = < \le \ne \approx \pm \in \cup : | ( ) [ ] { } \{ \} $ \\ & x y e i A
  \frac \sqrt \binom \pi \infty \sin \log \ln \max \lfloor \rfloor ^\circ \text{ cm} million or and answer is #### \boxed{ <answer>
  </answer> \begin{pmatrix} \end{pmatrix} \overline{3} \sum_{k=1}^ ½ ² √ constructor`.split(/\s+/);
const soup = fc.array(fc.constantFrom(...PIECES, ' ', '\n'), { maxLength: 12 }).map((pieces) => pieces.join(''));
const anyText = fc.oneof({ weight: 4, arbitrary: soup }, fc.string({ unit: 'binary' }));

/** LaTeX for a random sum, product or quotient, beside its value as a fraction. */
const { arithmetic } = fc.letrec((tie) => ({
  arithmetic: fc.oneof(
    { maxDepth: 4 },
    fc.bigInt(1n, 10n ** 12n).map((n) => ({ text: `${n}`, n, d: 1n })),
    fc.tuple(tie('arithmetic'), fc.constantFrom('+', '-', '*', '/'), tie('arithmetic')).map(([a, sign, b]) => {
      if (sign === '+') return { text: `${a.text} + ${b.text}`, n: a.n * b.d + b.n * a.d, d: a.d * b.d };
      if (sign === '-') return { text: `${a.text} - (${b.text})`, n: a.n * b.d - b.n * a.d, d: a.d * b.d };
      if (sign === '/' && b.n !== 0n) return { text: `\\dfrac{${a.text}}{${b.text}}`, n: a.n * b.d, d: a.d * b.n };
      return { text: `\\left(${a.text}\\right)\\cdot(${b.text})`, n: a.n * b.n, d: a.d * b.d };
    }),
  ),
}));

test('an integer is accepted however it is written, and its neighbours never are', () => {
  const spellings = [
    (n) => `${n}`,
    (n) => `${n}.0`,
    (n) => n.toLocaleString('en-US').replaceAll(',', '{,}'),
    (n) => `\\frac{${3n * n}}{3}`,
    (n) => `\\frac{${n}\\sqrt{8}}{2\\sqrt{2}}`,
    (n) => `x = ${n} \\text{ cm}`,
  ];
  holds(
    fc.property(integers, fc.constantFrom(...spellings), (n, spell) => {
      expect(checkMath(`${n}`, box(spell(n)))).toEqual({ verdict: 'correct', reward: 1, extracted: `${n}` });
      expect([verdict(n, spell(n + 1n)), verdict(spell(n), n - 1n)]).toEqual(['wrong', 'wrong']);
    }),
  );
});

test('a million digits are compared to the last', () => {
  const digits = '7'.repeat(1_000_000);
  expect([verdict(`${digits}1`, `${digits}1`), verdict(`${digits}1`, `${digits}2`)]).toEqual(['correct', 'wrong']);
  expect(checkMath(`${digits}1`, `${digits}1`).verdict).toBe('correct');
});

test('fractions and multiples of irrational numbers are told from their neighbours', () => {
  holds(
    fc.property(positives, positives, fc.constantFrom('', '\\pi', '\\sqrt{3}'), (n, d, factor) => {
      const gold = `\\frac{${n}${factor}}{${d}}`;
      expect(verdict(gold, `\\frac{${2n * n}}{${2n * d}}${factor}`)).toBe('correct');
      expect(verdict(gold, `\\frac{${n + 1n}${factor}}{${d}}`)).toBe('wrong');
      expect(verdict(gold, `${gold}+1`)).toBe('wrong');
    }),
    60,
  );
});

test('arithmetic has the value that integers give it', () => {
  holds(
    fc.property(arithmetic, ({ text, n, d }) => {
      expect([verdict(`\\frac{${n}}{${d}}`, text), verdict(`\\frac{${n + 1n}}{${d}}`, text)]).toEqual([
        'correct',
        'wrong',
      ]);
    }),
  );
});

test('a product of factors equals its expansion, and no other polynomial', () => {
  const small = fc.integer({ min: -50, max: 50 });
  holds(
    fc.property(small, small, (a, b) => {
      const gold = `(x+${a})(x+${b})`;
      expect(verdict(gold, `x^2+${a + b}x+${a * b}`)).toBe('correct');
      expect(verdict(gold, `x^2+${a + b + 1}x+${a * b}`)).toBe('wrong');
    }),
  );
});

test('no text makes a verifier throw, and only the gold answer can cause an error', () => {
  holds(
    fc.property(anyText, anyText, (text, other) => {
      for (const response of [text, box(text)]) {
        expect(checkMath('x+1', response).verdict).not.toBe('error');
        expect(checkChoice('B', response).verdict).not.toBe('error');
        expect(checkExact('1', response).verdict).not.toBe('error');
        expect(['correct', 'wrong', 'error']).toContain(checkMath(other, response).verdict);
      }
    }),
    1500,
  );
});

test('what is extracted does not depend on the gold answer', () => {
  holds(
    fc.property(soup, (text) => {
      const golds = ['17', '\\frac12', '(1,2)', '\\text{east}'];
      expect(new Set(golds.map((gold) => checkMath(gold, box(text)).extracted)).size).toBe(1);
    }),
    500,
  );
});

test('the last mark gives back what it was given', () => {
  const { braced } = fc.letrec((tie) => ({
    braced: fc.oneof(
      { maxDepth: 3 },
      fc.stringMatching(/^[a-z0-9+,]{1,5}$/),
      tie('braced').map((inner) => `\\{${inner}`),
      fc.tuple(tie('braced'), tie('braced')).map(([a, b]) => `${a}{${b}}`),
    ),
  }));
  const marks = fc.constantFrom(
    box,
    (text) => `<answer> ${text} </answer>`,
    (text) => `#### ${text}\n`,
  );
  holds(
    fc.property(braced, marks, braced, marks, (decoy, first, answer, last) => {
      expect(finalAnswer(`${first(decoy)}\nOn reflection:\n${last(answer)}`)).toBe(answer);
    }),
  );
});
