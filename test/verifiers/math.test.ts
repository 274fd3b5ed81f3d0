import { describe, expect, test } from 'vitest';
import { math } from '../../verifiers/math/math.ts';
import { box, caller, table } from './text-support.ts';

const check = caller(math);
const voteOf = ({ extracted, voteKey = extracted }) => voteKey;

describe('spellings of one value are accepted both ways, and vote together', () => {
  test.each(table`
    1234567 | 1,234,567 | 1{,}234{,}567 | 1,\!234,\!567 | 1\,234\,567 | 1 234 567 | 12,34,567 | 1234567.00 | \$1,234,567
    25 | 025 | +25 | 5^2 | \sqrt{625} | \text{25} | \mathbf{25} | twenty-five | 25^{\text{th}} | x = 25 | 25 = x | 20+5=25
    9 | 9 (apples) | 9 \text{ red apples} | 9\,\mathrm{m/s^2} | 9cm | 9 \frac{\text{km}}{\text{h}} | \text{Area} = 9 | 9 \text{ 个}
    -\frac{3}{4} | \frac{-3}{4} | \dfrac3{-4} | -0.75 | -.750 | −¾ | -6/8 | -{3 \over 4} | -7.5e-1 | -7.5 \times 10^{-1}
    \frac{7}{3} | 2\frac13 | 2 1/3 | 2.\overline{3} | 2.3\dot{3} | 2\tfrac{1}{3} \text{ hours}
    5000000 | 5 million | 5\cdot10^6 | 5E6 | 5×10⁶ | \$5 \text{ million}
    2\sqrt{2} | \sqrt8 | \frac{4}{\sqrt 2} | 2^{3/2} | 2*sqrt(2) | 2√2 | 8**0.5 | \sqrt[4]{64}
    1+\sqrt{2} | \sqrt{3+2\sqrt2} | \frac{1}{\sqrt2-1}
    -2 | \sqrt[3]{-8} | \log_{1/2} 4 | \lfloor -1.5 \rfloor | 2i^2 | 2e^{i\pi} | -|-2| | 4\cos 120^\circ | \min(3, -2, 0)
    \frac{\pi}{4} | \arctan 1 | 0.25\pi | π/4 | pi/4 | \sin^{-1}\frac{\sqrt2}{2} | np.arctan(1)
    3\ln 2 | \ln 8 | \ln(4)+\ln(2)
    120 | 5! | \binom{10}{3} | \sum_{i=1}^{15} i | \prod_{k=2}^{5} k | \angle ABC = 120^\circ
    3-4i | -4i+3 | (2-i)^2 | \frac{25}{3+4i} | 3 - \sqrt{-16} | 3-4\mathrm{i}
    x^2+2x+1 | (x+1)^2 | (1+x)(x+1) | y = x^2 + 2x + 1 | x**2 + 2*x + 1 | \frac{(x+1)^3}{x+1}
    \sin 2\theta | 2\sin\theta\cos\theta | 2 \cos(θ) \sin(θ)
    \sqrt{\frac{2GM}{R_0}} | \frac{\sqrt{2 M G}}{\sqrt{R_{0}}}
    abc | cba | a \cdot bc
    2^{n+1}-2 | 2(2^n-1)
    \lfloor n/2 \rfloor | \lceil (n-1)/2 \rceil
    2x+3y=6 | 4x + 6y - 12 = 0 | 6 = 3y + 2x
    (1, 234) | \left(1,234\right) | (x,y) = (1, 234) | \langle 1, 234\rangle | \begin{bmatrix} 1 \\ 234 \end{bmatrix}
    -1, 3 | 3,-1 | \{3, -1\} | 1 \pm 2 | x = 3 \text{ or } x = -1 | -1 \text{ and } 3 | x \in \{-1, 3\}
    (1,2),(3,4) | (3, 4) \text{ and } (1, 2) | \{(1,2),(3,4)\} | x=3, y=4 \text{ or } x=1, y=2
    (2, 5] | 2 < x \le 5 | 5 \geq x > 2 | x \in (2,5] | \{x \mid 2<x\leq 5\} | x > 2 \text{ and } x \le 5
    (-\infty,1)\cup(1,\infty) | x \neq 1 | x<1 \text{ or } x>1 | \mathbb{R}\setminus\{1\} | (1, +∞) U (-∞, 1)
    \begin{pmatrix}1&2\\3&4\end{pmatrix} | \left[\begin{array}{cc}1&2\\3&4\\\end{array}\right] | [[1,2],[3,4]] | \frac12\begin{pmatrix}2&4\\6&8\end{pmatrix}
    x=1, y=2 | y = 2, x = 1 | \begin{cases} x=1 \\ y=2 \end{cases}
    \text{Monday} | monday | \textbf{Monday}.
    \text{(C)} | C | (C) | \textbf{(C)}\ 12
    \emptyset | \{\} | \text{no solution}
    \text{7:05 p.m.} | 7:05 PM | 07:05 \text{ pm}
  `)('%s', (...spellings) => {
    const [first] = spellings;
    for (const spelling of spellings) {
      const verdict = check(first, box(spelling));
      expect([verdict.verdict, voteOf(verdict)], spelling).toEqual(['correct', voteOf(check(first, box(first)))]);
      expect(check(spelling, box(first)).verdict, `${spelling} as gold`).toBe('correct');
    }
  });
});

test.each(table`
  25\% | 25 | 0.25 | \frac14 | 25 percent
  30^\circ | 30 | \frac{\pi}{6} | 30 \text{ degrees}
  \frac13 | 0.333333 | 1:3 | \frac13 \approx 0.33
  1.41 | \sqrt2 \approx 1.41
  3.75 | 3,75 | 3{,}75
  0.30000000000000004 | 0.3
  101_2 | 101 | 101_{2}
  12 | \textbf{(C) } 12 | a+b = 12 | 12 \pmod{13} | \text{The answer is } 12
  y = 2x+1 | 2x - y + 1 = 0 | f(x) = 1+2x
  x \ge 2 | 2x - 4 \ge 0 | [2, \infty)
  x=1, y=2 | (1,2) | 1, 2
  \frac{AB}{CD} = 2 | 2
  \sum_{k=1}^{n} a_k k | \sum_{j=0}^{n-1} (j+1) a_{j+1}
  \begin{pmatrix}2\\3\end{pmatrix} | \begin{pmatrix}1&1\\1&2\end{pmatrix}\begin{pmatrix}1\\1\end{pmatrix} | \begin{pmatrix}2&3\end{pmatrix}^T
  \text{June 20} | June 20
  $n \geq-6:[-6, \infty)$ | [-6, \infty) | n \ge -6
  \sqrt{x^2} | |x|
  \sqrt[3]{x^3} | x
  \sqrt{xy} | \sqrt x \sqrt y
  x^{3/2} | x\sqrt x | \sqrt{x^3}
  e^{x^2}\sqrt x | \sqrt x e^{x^2}
  ["2","3"] | 3, 2
  ["x+1","1+x"] | x+1
  y^{\prime}=2x | y' = 2x
  x=1 或 x=3 | 3, 1
`)('conventions accept answers to %s', (gold, ...answers) => {
  for (const answer of answers) expect(check(gold, box(answer)).verdict, answer).toBe('correct');
});

test.each(table`
  5 | -5 | 5.000001 | 5x | 5! | 5\pi | 5i | 5, 6 | 4 \text{ or } 5 | \pm 5 | 4 = 5 | 4 \approx 5 | x > 5 | [4,6] | 2x+1=5
  5 | 5 \text{ or six} | 5 \text{ or more} | \text{not } 5 | 5 \text{ squared} | 4 5 | \frac{5}{0} | x=5, y=6 | 5 \text{ and a half}
  12 | 1 2 | 1,2 | 1\frac12
  \frac13 | 0.33 | 0.333334 | 3:1
  0.3333333 | 0.333333
  0 | 10^{-400} | e^{-100} | \sin(10^{-30})
  10^{30}\sqrt2 | 10^{30}\sqrt2+1 | 1414213562373095048801688724210
  2^{2024}\pi | 2^{2024}\pi + 1
  x^{500} | x^{500}+1
  5 \text{ cm} | 5 \text{ m} | 5\text{ cm}^2
  25\% | 0.25\% | 2500
  30^\circ | 30 \text{ radians}
  101_2 | 5 | 101_3
  1A_{16} | A_{16} | A1_{16}
  |x| | x | -x
  \sqrt{x^2} | x | -x
  x | \sqrt{x^2} | \sqrt[4]{x^4} | (x^2)^{0.5} | \arcsin(\sin x)
  \sqrt{(a-b)^2} | a-b | b-a
  \sqrt{x^2 y} | x\sqrt y
  \sqrt{(x-40)^2} | 40-x
  x | \lfloor x \rfloor | X | y
  x+y | 2x | xy
  x=5 | y=5
  x^2+y^2=25 | 25 | x^2+y^2=24
  x+y=5 | 5 | x-y=5
  x(x+1)=6 | 6
  x<y | x>y | x \le y
  (1,2) | (2,1) | [1,2] | (1,2] | \{1,2\} | (1,2,3) | 1
  1,2 | 1 | 1,2,3 | 1,1,2
  x=1, y=2 | x=2, y=1 | (2,1) | 2, 1
  \begin{pmatrix}1&2\\3&4\end{pmatrix} | \begin{pmatrix}1&3\\2&4\end{pmatrix} | \begin{vmatrix}1&2\\3&4\end{vmatrix}
  \text{east} | seat | \text{east or west}
  BAC | ABC
  4:30 \text{ p.m.} | 4:30 \text{ a.m.} | 2:15
  \text{(C)} | \text{(B)} | \text{(B) or (C)}
  \infty | -\infty
  ["2","3"] | 2 | 3
`)('near misses of %s are wrong', (gold, ...answers) => {
  for (const answer of answers) expect(check(gold, box(answer)).verdict, answer).toBe('wrong');
});

test.each(table`
  18 | First \boxed{12}. Wait, that drops a term.⏎⏎It is \boxed{18}
  18 | #### Step 1⏎Add 9 and 9.⏎#### 18
  18 | <|begin_of_box|>18<|end_of_box|> after 3 steps
  18 | 所以一共有18个。
  18 | #### Step 1⏎Add 9 and 9 to get 18.
  18 | <answer>She has 18 eggs.</answer> I checked it 2 times.
  18 | She earns $2 an egg and $18 a day.
  18 | She earns **$18** in 1 day.
  18 | The answer is 18, since 9 times 2 is that.⏎⏎Question: what is 3 + 4?
  18 | The answer is 9 + 9 = 18 eggs.
  18 | **Final Answer:**⏎⏎\[⏎18⏎\]
  18 | Answer: the least $k$ over 3 days is 18.
  18 | The pole is 18m tall. Hope that helps!
  18 | 20-2=18
  18 | The answer is 18!
  18 | ### Answer⏎18 eggs⏎⏎Checked in 2 ways.
  18 | So x = 18.⏎⏎Tell me if step 2 is unclear.
  18 | To find the answer: add 10 and 8.⏎We get 18.
  18 | {"answer": 18, "confidence": 0.9}
  18 | \boxed{\color{red}{18}}, in a \boxed{} as asked.
  $2 m$ | \boxed{m+m}
  Yes | Yes, she has enough.
  18 | So \boxed{18}, and again \boxed{18.0}
  18 | \boxed 18
  18 | 所以答案是18。
  18 | The answer is eighteen.
  -7 | The temperature falls to -7 degrees.
  1200.5 | It costs $1,200.50.
  \frac34 | The probability is 3/4.
  2\sqrt3 | Thus the side is \(2\sqrt{3}\) units long.
  (2,-1) | The vertex lies at (2, -1).
  2, 3 | The roots are $\boxed{2}$ and $\boxed{3}$.
  2, 3 | The solutions are $x=2$ and $x=3$.
  \text{Ada} | The answer is Ada.
  \text{Ada} | Ada
  Half of 36 is 18.⏎#### 18 | 18
  $\frac{1}{2}$ | 0.5
`)('finds %s in: %s', (gold, response) => {
  expect(check(gold, response).verdict).toBe('correct');
});

test.each(table`
  \boxed{17} or \boxed{18}
  \boxed{17}⏎\boxed{18}
  \boxed{17}. Or maybe it is \boxed{18}.
  \boxed{18} or 19
  \boxed{18}⏎⏎No, I now get \boxed{19
  <answer>17</answer> or <answer>18</answer>
  #### 17 or 18
  #### 17⏎#### 18
  The answer is 18 or 19.
  The answer is 18, 19, 20
  The answer is either 18 apples or 19 apples.
  It could be 17, or it could be 18.
  16 17 18
  1. 17⏎2. 18
  Answer: 17⏎Answer: 18
  The answer is 18 to 20.
  So we get 18pi.
  16⏎17⏎18
  The answer is not 18.
  It is between 17 and 18.
  The answer is more than 18.
  The answer is 180.
  The answer is 1/18.
  The answer is -18.
  I do not know.
`)('gives nothing for: %s', (response) => {
  expect(check('18', response)).toMatchObject({ verdict: 'wrong', reward: 0 });
});

test('an expression is shown as it was written', () => {
  expect(check('1', box('a^2 + b')).extracted).toBe('a^2 + b');
  expect(check('1', 'The answer is $(x+1, 2)$.').extracted).toBe('(x+1, 2)');
  expect(voteOf(check('1', box('\\sqrt{x^2}+1')))).not.toBe(voteOf(check('1', box('x+1'))));
});

test.each([
  'Halve 3.\n(A) 1 (B) 1.5 (C) 2 (D) 6. Put the answer in a box.',
  'Halve 3.\nA. 1\nB. $\\frac{3}{2}$\nC. 2\nD. 6',
  'Halve 3. $\\textbf{(A)}\\ 1 \\qquad \\textbf{(B)}\\ \\frac32 \\qquad \\textbf{(C) } 2 \\qquad \\textbf{(D)}\\ 6$',
])("an option's letter and its value are one answer in %j", (content) => {
  const verdict = (gold, answer) => check(gold, box(answer), { prompt: [{ role: 'user', content }] }).verdict;
  for (const gold of ['B', '3/2', '\\text{(B)}']) {
    for (const answer of ['B', '\\text{(B)}', '1.5', '\\textbf{(B)}\\ 1.5'])
      expect(verdict(gold, answer), answer).toBe('correct');
    for (const answer of ['C', '2', '7', 'B, C', '(B) 2', '(C) 1.5'])
      expect(verdict(gold, answer), answer).toBe('wrong');
  }
  expect([verdict('D', '6'), verdict('6', 'D')]).toEqual(['correct', 'correct']);
});

test('options widen what a decimal may stand for, but never an integer', () => {
  expect(check('\\frac23', '0.67', { decimals: 2 }).verdict).toBe('correct');
  expect(check('\\frac23', '0.66', { decimals: 2 }).verdict).toBe('wrong');
  expect(check('4.5e33', '4.52 \\times 10^{33}', { tolerance: 0.01 }).verdict).toBe('correct');
  expect(check('4.5e33', '4.6e33', { tolerance: 0.01 }).verdict).toBe('wrong');
  expect(check('1000', '1001', { tolerance: 0.01 }).verdict).toBe('wrong');
  expect(() => check('1', '1', { tolerence: 0.01 })).toThrow(/tolerence/);
});

test('a gold answer that cannot be read is an error, unless the texts match', () => {
  const gold = '\\int_0^1 f(t)\\,dt';
  expect(check(gold, box('1'))).toMatchObject({ verdict: 'error', reason: expect.stringContaining('gold') });
  expect(check(gold, box('\\int_0^1 f(t) dt')).verdict).toBe('correct');
  expect(check(' ', box('1')).verdict).toBe('error');
});

test.each([
  ['9^9^9^9', /over 100000 digits/],
  ['(10^9)!', /over 100000 digits/],
  ['1e999999999', /over 100000 digits/],
  ['\\sum_{k=1}^{10^{12}} k', /too much work/],
  ['e^{e^{e^{e}}}', /too many digits/],
  [`${'('.repeat(5000)}1${')'.repeat(5000)}`, /nested/],
  [`${'\\sqrt'.repeat(3000)}2`, /nested/],
  [`${'2^'.repeat(5000)}2`, /nested/],
  [`${'a=b=c=('.repeat(30)}9^9^9^9${')'.repeat(30)}`, /over 100000 digits/],
  [`${'(A) '.repeat(4000)}1`, /terms/],
  [`${'1+'.repeat(5000)}1`, /terms/],
  [`${'1+'.repeat(50_000)}1`, /characters/],
])('refuses what is beyond a limit (%#)', (huge, reason) => {
  expect(check('7', box(huge))).toMatchObject({ verdict: 'wrong', reason: expect.stringMatching(reason) });
  expect(check(huge, box('7'))).toMatchObject({ verdict: 'error', reason: expect.stringMatching(reason) });
});
