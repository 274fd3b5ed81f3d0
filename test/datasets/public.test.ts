import { describe, expect, test } from 'vitest';
import { impliedVerifier } from '../../datasets/default-verifier.ts';
import { taskFromRow } from '../../datasets/layouts/task.ts';
import { publicData } from '../support/folders.ts';
import { readPath } from './files.ts';

describe.skipIf(!publicData)('public data', () => {
  test.each([
    ['gsm8k/test.jsonl', 1319, 'math', /^-?\d+$/],
    ['gsm8k/example_model_solutions.jsonl', 1319, 'math', /^-?\d+$/],
    ['math500/test.jsonl', 500, 'math', /./],
    ['aqua/test.jsonl', 254, 'choice', /^[A-E]$/],
    ['humaneval', 164, 'python', /^$/],
    ['ifeval-labelled/en_input_data.jsonl', 541, 'instructions', /^$/],
    ['verl-parquet/*.parquet', 628, 'math', /./],
  ])('%s', async (path, count, verifier, answer) => {
    const { tasks, bad } = await readPath(`${publicData}/${path}`);
    expect([new Set(tasks.map(({ id }) => id)).size, bad]).toEqual([count, []]);
    expect(tasks.filter((task) => impliedVerifier(task) !== verifier || !answer.test(task.answer))).toEqual([]);
    expect(tasks.flatMap(({ traces }) => traces).filter((trace) => /<<.*>>/.test(trace))).toEqual([]);
  });

  test("MATH's solutions give the answers that MATH-500 lists", async () => {
    const { tasks } = await readPath(`${publicData}/math500/test.jsonl`);
    const derived = tasks.map(({ row: { problem, solution } }) => taskFromRow({ problem, solution }).answer);
    expect(derived).toEqual(tasks.map(({ answer }) => answer));
  });
});
