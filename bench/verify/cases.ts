/** Labelled cases for the verifiers, from public data sets. */
import { readFileSync } from 'node:fs';
import { join } from 'node:path';

export interface Case {
  answer: string;
  response: string;
  correct: boolean;
}

export function readRows<Row>(folder: string, file: string): Row[] {
  const lines = readFileSync(join(folder, file), 'utf8').split('\n');
  return lines.filter((line) => line.trim()).map((line) => JSON.parse(line));
}

const afterHashes = (solution: string): string => solution.split('####').at(-1)!.trim();
const boxed = (answer: string): string => `The answer is $\\boxed{${answer}}$.`;

function goldAnswerCases(folder: string): Record<string, Case[]> {
  const math = readRows<{ answer: string; solution: string }>(folder, 'math500/test.jsonl');
  const gsm = readRows<{ answer: string }>(folder, 'gsm8k/test.jsonl');
  const integers = [...math.map((row) => row.answer), ...gsm.map((row) => afterHashes(row.answer))].filter((answer) =>
    /^-?\d+$/.test(answer),
  );
  return {
    'MATH-500 answers': math.map(({ answer }) => ({ answer, response: boxed(answer), correct: true })),
    'MATH-500 solutions': math.map(({ answer, solution }) => ({ answer, response: solution, correct: true })),
    'GSM8K solutions': gsm.map(({ answer }) => ({ answer: afterHashes(answer), response: answer, correct: true })),
    'off by one': integers.map((answer) => ({ answer, response: boxed(`${BigInt(answer) + 1n}`), correct: false })),
  };
}

function gsmModelSolutions(folder: string): Case[] {
  type Sample = { is_correct: boolean; solution: string };
  type Row = { ground_truth: string } & Record<`${'6b' | '175b'}_${'finetuning' | 'verification'}`, Sample>;
  return readRows<Row>(folder, 'gsm8k/example_model_solutions.jsonl').flatMap((row) =>
    [row['6b_finetuning'], row['6b_verification'], row['175b_finetuning'], row['175b_verification']].map((sample) => ({
      answer: row.ground_truth.split('A:').at(-1)!.trim(),
      response: sample.solution,
      correct: sample.is_correct,
    })),
  );
}

function mathModelOutputs(folder: string): Case[] {
  type Row = { idx: number; answer: string; response: string[]; score: boolean[]; pred: string[] };
  // The grader that made these labels mangled two gold answers, and so marked nine right responses as wrong.
  const mislabelled = (row: Row, i: number): boolean => row.idx === 3 || (row.idx === 72 && row.pred[i] === '10000');
  return readRows<Row>(folder, 'math-model-outputs/math_cot_100.jsonl').flatMap((row) =>
    row.response.flatMap((response, i) =>
      mislabelled(row, i) ? [] : [{ answer: row.answer, response, correct: row.score[i]! }],
    ),
  );
}

/** The thinking block holds a box that would give the opposite verdict. */
function withDecoy({ answer, response, correct }: Case): Case {
  return { answer, response: `<think>${boxed(correct ? '-31415' : answer)}</think>\n${response}`, correct };
}

/** The labelled cases for `math`, by set. */
export function mathCases(folder: string): Record<string, Case[]> {
  type Pair = { gold: string; response: string; equivalent: boolean; basis: string };
  const pairs = readRows<Pair>(folder, 'answer-pairs/pairs.jsonl');
  const pairsOf = (basis: string): Case[] =>
    pairs
      .filter((pair) => pair.basis === basis)
      .map((pair) => ({ answer: pair.gold, response: pair.response, correct: pair.equivalent }));
  const outputs = mathModelOutputs(folder);
  return {
    ...goldAnswerCases(folder),
    'GSM8K model solutions': gsmModelSolutions(folder),
    'MATH model outputs': outputs,
    'the same, after decoys': outputs.map(withDecoy),
    'pairs: math': pairsOf('math'),
    'pairs: convention': pairsOf('convention'),
    'pairs: extraction': pairsOf('extraction'),
  };
}

export interface InstructionCase {
  row: Record<string, unknown>;
  response: string;
  followed: boolean[];
}

export function instructionCases(folder: string, mode: 'strict' | 'loose'): InstructionCase[] {
  type Result = { prompt: string; response: string; follow_instruction_list: boolean[] };
  const inputs = readRows<{ prompt: string }>(folder, 'ifeval-labelled/en_input_data.jsonl');
  const rows = new Map(inputs.map((row) => [row.prompt, row]));
  return readRows<Result>(folder, `ifeval-labelled/gpt-4o_eval_results_${mode}.jsonl`).map((result) => ({
    row: rows.get(result.prompt)!,
    response: result.response,
    followed: result.follow_instruction_list,
  }));
}
