import { describe, expect, test } from 'vitest';
import { instructionCases, mathCases, readRows } from '../../bench/verify/cases.ts';
import { grade } from '../../verifiers/grade.ts';
import { loadCheck } from '../../verifiers/registry.ts';
import { publicData } from '../support/folders.ts';

async function agreement(name, cases) {
  const check = await loadCheck({ name }, []);
  const verdicts = await Promise.all(cases.map((each) => grade(check, { prompt: [], row: {}, ...each })));
  return (
    verdicts.filter(({ verdict }, i) => verdict === (cases[i].correct ? 'correct' : 'wrong')).length / cases.length
  );
}

describe.skipIf(!publicData)('on public data', () => {
  const sets = publicData ? mathCases(publicData) : {};

  test.each([
    ['MATH-500 answers', 1],
    ['MATH-500 solutions', 1],
    ['GSM8K solutions', 1],
    ['off by one', 1],
    ['GSM8K model solutions', 1],
    ['MATH model outputs', 1],
    ['the same, after decoys', 1],
    ['pairs: math', 1],
    ['pairs: convention', 55 / 60],
    ['pairs: extraction', 1],
  ])('math agrees with %s', async (set, share) => {
    expect(await agreement('math', sets[set])).toBeGreaterThanOrEqual(share);
  });

  test('math accepts bare gold answers, with stops, newlines and spacing', async () => {
    const cases = [...sets['MATH-500 answers'], ...sets['GSM8K solutions']].flatMap(({ answer }) =>
      [answer, `${answer}.`, `\n  ${answer} \n`, `$${answer}$.\n`, `#### ${answer}.`, `The answer is ${answer}.\n`].map(
        (response) => ({ answer, response, correct: true }),
      ),
    );
    expect(await agreement('math', cases)).toBe(1);
  });

  test.each(['strict', 'loose'])('instructions agrees with the %s labels', async (mode) => {
    const check = await loadCheck({ name: 'instructions', mode }, []);
    const agreed = [];
    for (const { row, response, followed } of instructionCases(publicData, mode)) {
      const { parts } = await grade(check, { row, response, answer: '', prompt: [] });
      agreed.push(...Object.values(parts).map((part, i) => Boolean(part) === followed[i]));
    }
    expect(agreed).toHaveLength(834);
    expect(agreed.filter(Boolean).length / agreed.length).toBeGreaterThanOrEqual(0.99);
  });

  test("choice reads the letter from AQuA's rationales, some of which name none", async () => {
    const rows = readRows(publicData, 'aqua/test.jsonl');
    const cases = rows.map((row) => ({ answer: row.correct, response: row.rationale, correct: true }));
    expect(await agreement('choice', cases)).toBeGreaterThanOrEqual(238 / 254);
  });
});
