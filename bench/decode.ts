/** Sampling at batch 32 against transformers' `generate`. No prompt is shared or padded, and no sequence ends early. */
import { parseArgs } from 'node:util';
import { table } from '../cli/table.ts';
import { withScratch } from '../infra/scratch.ts';
import { loadChatFormat } from '../models/chat/chat.ts';
import {
  enginesOf,
  modelFolder,
  peerPython,
  positive,
  problems,
  sharedOptions,
  speedups,
  threads,
} from './speed/setting.ts';
import { alternate, median, pythonSide, temperSide } from './speed/sides.ts';

const BATCH = 32;
const PROMPT_TOKENS = 32;

export interface Workload {
  model: string;
  prompts: number[][];
  maxTokens: number;
  rounds: number;
}

export interface Report {
  /** The tokens decoded in each round. */
  tokens: number[];
}

const options = {
  ...sharedOptions,
  rounds: { type: 'string', default: '3' },
  'max-tokens': { type: 'string', default: '64' },
} as const;

export async function run(args: string[]): Promise<Record<string, unknown>> {
  const { values } = parseArgs({ args, options });
  const [rounds, maxTokens] = [positive('rounds', values.rounds), positive('max-tokens', values['max-tokens'])];
  const questions = problems(4 * BATCH).map(({ question }) => question);
  const [model, python] = [await modelFolder(values.model), await peerPython()];
  const format = await loadChatFormat(model, {});
  const openings = questions.map((question) => format.encode(question).slice(0, PROMPT_TOKENS));
  const prompts = openings.filter(({ length }) => length === PROMPT_TOKENS).slice(0, BATCH);

  const workload: Workload = { model, prompts, maxTokens, rounds };
  const sides = [pythonSide('generate', python, 'decode_transformers.py', { ...workload, threads })];
  for (const engine of await enginesOf(values.engines, python)) {
    sides.push(await temperSide('decode-temper.ts', engine, workload));
  }
  const measured = await withScratch((scratch) => alternate<Report>(sides, rounds, scratch));

  const rates = measured.map(({ seconds, report }) =>
    median(seconds.map((roundSeconds, i) => report.tokens[i]! / roundSeconds)),
  );
  const rows = measured.map(({ name, seconds, peakBytes }, i) => ({
    name,
    seconds,
    tokensPerSecond: rates[i]!,
    peakGb: peakBytes / 1e9,
    speedup: rates[i]! / rates[0]!,
  }));
  const cells = rows.map(({ name, tokensPerSecond, peakGb, speedup }) => [
    name,
    tokensPerSecond.toFixed(0),
    ...[peakGb, speedup].map((value) => value.toFixed(2)),
  ]);
  console.error(`\n${table([['', 'TOKENS/S', 'PEAK GB', 'SPEEDUP'], ...cells])}`);
  return { batch: prompts.length, maxTokens, threads, rows, ...speedups(rows.slice(1)) };
}
