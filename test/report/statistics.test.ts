/** The expected figures come from Python's math and statistics modules, by other formulas than ours. */

import { describe, expect, test } from 'vitest';
import { Random } from '../../core/random.ts';
import { describeProgress } from '../../core/runs/progress.ts';
import { compareAnswers, evaluationOf, problemScore } from '../../core/runs/scores.ts';
import { detectableGain, pairedInterval, passAtK, scoreInterval } from '../../core/statistics.ts';
import { describeStage } from '../../stages/registry.ts';

const repeat = (count, value) => Array(count).fill(value);
const near = (value, low, high) => ({
  value: expect.closeTo(value, 4),
  low: expect.closeTo(low, 4),
  high: expect.closeTo(high, 4),
});

test('pass@k is one minus the share of k-subsets with no correct answer', () => {
  expect(passAtK(10, 3, 4)).toBeCloseTo(5 / 6, 12);
  expect(passAtK(1000, 10, 100)).toBeCloseTo(0.653072, 6);
  expect([passAtK(4, 0, 4), passAtK(4, 1, 4), passAtK(4, 1, 1)]).toEqual([0, 1, 0.25]);
  expect(() => passAtK(2, 1, 3)).toThrow(/needs at least 3 samples/);
});

describe("a score's interval", () => {
  test("is Wilson's, and keeps its width when every problem scores alike", () => {
    expect(scoreInterval(repeat(10, 0))).toEqual(near(0, 0, 0.27753));
    expect(scoreInterval(repeat(10, 1))).toEqual(near(1, 0.72247, 1));
    expect(scoreInterval([...repeat(61, 1), ...repeat(39, 0)])).toEqual(near(0.61, 0.51153, 0.70025));
    expect(scoreInterval(repeat(25, [0, 0.25, 0.5, 1]).flat())).toEqual(near(0.4375, 0.36674, 0.51089));
  });

  test('holds the truth 95 times in 100, though the samples of one problem go together', () => {
    const random = new Random('coverage');
    let held = 0;
    for (let trial = 0; trial < 2000; trial++) {
      const chances = Array.from({ length: 50 }, () => random.uniform() ** 3);
      const { low, high } = scoreInterval(
        chances.map((p) => repeat(4, p).filter(() => random.uniform() < p).length / 4),
      );
      held += Number(low <= 0.25 && 0.25 <= high);
    }
    expect(held / 2000).toBeGreaterThan(0.935);
    expect(held / 2000).toBeLessThan(0.97);
  });
});

describe("a paired difference's interval", () => {
  test('has the quantiles of the exact bootstrap distribution', () => {
    const { value, low, high } = pairedInterval([...repeat(30, 1), ...repeat(10, -1), ...repeat(60, 0)]);
    expect([value, low]).toEqual([0.2, 0.08]);
    // The exact distribution reaches 97.3% at 0.31, too near 97.5% for 10,000 resamples to be sure of.
    expect([0.31, 0.32]).toContain(high);
  });

  test('holds zero until more problems agree than luck explains', () => {
    expect(pairedInterval([...repeat(5, 1), ...repeat(395, 0)]).low).toBe(0);
    expect(pairedInterval(repeat(5, -1)).high).toBe(0);
    expect(pairedInterval([...repeat(6, 1), ...repeat(394, 0)]).low).toBeGreaterThan(0);
  });

  test('has a width even when no problem differs', () => {
    expect(pairedInterval(repeat(16, 0))).toEqual(near(0, -0.10889, 0.10889));
  });

  test('seldom finds a gain between equal models', () => {
    const random = new Random('null');
    const coin = () => Number(random.uniform() < 0.3);
    const trials = Array.from({ length: 200 }, () => pairedInterval(Array.from({ length: 30 }, () => coin() - coin())));
    expect(trials.filter(({ low }) => low > 0).length).toBeLessThanOrEqual(10);
  });
});

test('the detectable gain is that of a test with 80% power', () => {
  expect(detectableGain(400, 4)).toBeCloseTo(0.04953, 4);
});

describe('scores', () => {
  /** `a` is the right answer, `_` gives none, `!` is a verifier's error and `~` is truncated. */
  const answer = (letter) => ({
    text: letter,
    length: letter === '~' ? 10 : 2,
    cutOff: letter === '~',
    verdict: {
      verdict: { a: 'correct', '!': 'error' }[letter] ?? 'wrong',
      reward: Number(letter === 'a'),
      extracted: /[a-z]/.test(letter) ? letter : undefined,
    },
  });
  const problems = (...all) => all.map((letters, id) => ({ id: `${id}`, samples: [...letters].map(answer) }));

  test.each([
    ['aabc', 'maj@4', 1],
    ['aabb', 'maj@4', 0.5],
    ['a___', 'maj@4', 1],
    ['____', 'maj@4', 0],
    ['abbb', 'pass@2', 0.5],
    ['a!!b', 'pass@1', 0.5],
    ['a!!b', 'pass@4', undefined],
    ['!!!!', 'reward', undefined],
  ])('%s has %s %s', (letters, metric, expected) => {
    expect(problemScore(problems(letters)[0], metric)).toBe(expected);
  });

  test('an error is counted apart, and is never a zero', () => {
    const found = evaluationOf('rl', 'test', problems('aaaa', 'ab~~', '!!!!'));
    expect(found).toMatchObject({ problems: 3, samples: 4, errors: 4, tokens: 40, cutOffShare: 1 / 6 });
    expect(Object.keys(found.metrics)).toEqual(['pass@1', 'pass@2', 'pass@4', 'maj@4', 'reward']);
    expect(Object.values(found.metrics).map(({ value }) => value)).toEqual([0.625, 0.75, 1, 0.75, 0.625]);
  });

  test('a comparison pairs problems by id, and counts those gained and lost', () => {
    const names = { dataset: 'test', from: 'a', to: 'b', metric: 'pass@1' };
    const [before, after] = [problems('bb', 'bb', 'ab', 'ab'), problems('aa', 'ab', 'bb', 'aa').reverse()];
    const expected = { difference: { value: 0.375 }, verdict: 'within noise', gained: 2, lost: 1 };
    expect(compareAnswers(names, before, after)).toMatchObject(expected);
    expect(() => compareAnswers(names, before, after.slice(1))).toThrow(/the same problems/);
  });
});

test('a mean that rounds to zero is printed with no sign', () => {
  const progress = [-1e-9, -0.001].map((reward) => describeProgress({ stage: 'rl', doing: 'training', reward }));
  expect(progress).toEqual(['training  reward 0.000', 'training  reward -0.001']);
  const summary = { steps: 2, reward: -1e-9 };
  expect(describeStage({ kind: 'rl', status: 'completed', summary })).toBe('2 steps, reward 0.000');
});
