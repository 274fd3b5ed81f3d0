/** A GRPO step of Temper, on each engine, against one of TRL's GRPOTrainer. docs/performance.md has the method. */
import { writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { parseArgs } from 'node:util';
import { table } from '../cli/table.ts';
import { InputError } from '../core/errors.ts';
import { mean } from '../core/statistics.ts';
import { withScratch } from '../infra/scratch.ts';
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
import { alternate, type Measured, median, pythonSide, temperSide } from './speed/sides.ts';

const FIXED = { prompts: 4, samples: 8, rank: 16, learningRate: 1e-5 };

export type Workload = typeof FIXED & { model: string; data: string; reward: string; steps: number; maxTokens: number };

export interface Report {
  /** `tokens` were sampled, and `signal` is the share of groups whose rewards differ. */
  steps: { sampleSeconds: number; learnSeconds: number; promptTokens: number; tokens: number; signal: number }[];
  versions?: Record<string, string>;
}

const options = {
  ...sharedOptions,
  reward: { type: 'string', default: 'text-hash' },
  steps: { type: 'string', default: '3' },
  'max-tokens': { type: 'string', default: '128' },
  'trl-micro-batch': { type: 'string', default: '4' },
  'trl-continuous-batching': { type: 'boolean', default: false },
} as const;

function rowOf({ name, seconds, peakBytes, report: { steps } }: Measured<Report>, peerSeconds: number[]) {
  return {
    name,
    seconds,
    stepSeconds: median(seconds),
    sampleSeconds: median(steps.map((step) => step.sampleSeconds)),
    learnSeconds: median(steps.map((step) => step.learnSeconds)),
    promptTokens: steps.map((step) => step.promptTokens),
    tokens: mean(steps.map((step) => step.tokens)),
    signal: mean(steps.map((step) => step.signal)),
    peakGb: peakBytes / 1e9,
    speedup: median(peerSeconds) / median(seconds),
  };
}

export async function run(args: string[]): Promise<Record<string, unknown>> {
  const { values } = parseArgs({ args, options });
  const { reward } = values;
  const [steps, maxTokens] = [positive('steps', values.steps), positive('max-tokens', values['max-tokens'])];
  const microBatch = positive('trl-micro-batch', values['trl-micro-batch']);
  if (!['text-hash', 'math'].includes(reward)) throw new InputError(`--reward is text-hash or math, not ${reward}.`);
  if ((FIXED.prompts * FIXED.samples) % microBatch !== 0) throw new InputError('--trl-micro-batch must divide 32.');
  const lines = problems(steps * FIXED.prompts).map((problem) => `${JSON.stringify(problem)}\n`);
  const [model, python] = [await modelFolder(values.model), await peerPython()];
  const engines = await enginesOf(values.engines, python);

  const measured = await withScratch(async (scratch) => {
    const workload: Workload = { ...FIXED, model, data: join(scratch, 'gsm8k.jsonl'), reward, steps, maxTokens };
    await writeFile(workload.data, lines.join(''));
    const settings = {
      use_transformers_continuous_batching: values['trl-continuous-batching'],
      transformers_continuous_batching_config: { max_memory_percent: 0.1 },
    };
    const trlJob = { threads, microBatch, settings };
    const sides = [pythonSide('TRL', python, 'grpo_trl.py', { ...workload, ...trlJob })];
    for (const engine of engines) sides.push(await temperSide('grpo-temper.ts', engine, workload));
    return alternate<Report>(sides, steps, scratch);
  });

  const rows = measured.map((side) => rowOf(side, measured[0]!.seconds));
  const cells = rows.map((row) => [
    row.name,
    ...[row.stepSeconds, row.sampleSeconds, row.learnSeconds].map((seconds) => seconds.toFixed(1)),
    row.tokens.toFixed(0),
    ...[row.signal, row.peakGb, row.speedup].map((value) => value.toFixed(2)),
  ]);
  const heading = ['', 'STEP S', 'SAMPLE S', 'LEARN S', 'TOKENS', 'GROUPS WITH SIGNAL', 'PEAK GB', 'SPEEDUP'];
  console.error(`\n${table([heading, ...cells])}`);
  if (reward !== 'math' && rows.some(({ signal }) => signal < 1)) {
    console.error('The rewards of some group were all equal, so work was skipped and the times do not compare.');
    process.exitCode = 1;
  }
  if (new Set(rows.map(({ promptTokens }) => String(promptTokens))).size > 1) {
    console.error("The sides' prompts differed in length at some step, so the times do not compare.");
    process.exitCode = 1;
  }
  const { versions } = measured[0]!.report;
  return { reward, steps, maxTokens, threads, versions, rows, ...speedups(rows.slice(1)) };
}
