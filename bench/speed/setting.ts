/** What the benchmarks against Python share: the model, the problems, the engines and the peer's environment. */
import { availableParallelism } from 'node:os';
import { join, resolve } from 'node:path';
import { InputError, messageOf } from '../../core/errors.ts';
import { engineSchema, type LaunchSpec } from '../../core/recipe/engine-spec.ts';
import { probeEngine } from '../../engines/launch.ts';
import { Access } from '../../infra/access.ts';
import { announce, installOnce } from '../../infra/toolchain/install-once.ts';
import { runProgram } from '../../infra/toolchain/programs.ts';
import { fetchModel, pinModel } from '../../models/sources/source.ts';
import { readRows } from '../verify/cases.ts';

const MODEL = 'HuggingFaceTB/SmolLM2-135M-Instruct';
const TRL_VERSION = '1.20.0';

export const threads: number = availableParallelism();
export const sharedOptions = { engines: { type: 'string' }, model: { type: 'string' } } as const;

export function positive(flag: string, text: string): number {
  if (/^[1-9]\d*$/.test(text)) return Number(text);
  throw new InputError(`--${flag} takes a whole number above 0, not ${text}.`);
}

export async function modelFolder(folder: string | undefined): Promise<string> {
  return folder ? resolve(folder) : fetchModel(await pinModel(MODEL, new Access('anything')), { weights: true });
}

/** The first problems of GSM8K's training set. */
export function problems(count: number): { question: string; answer: string }[] {
  const folder = process.env.TEMPER_PUBLIC_DATA;
  if (!folder) throw new InputError('Set TEMPER_PUBLIC_DATA to a folder that holds gsm8k/train.jsonl.');
  return readRows<{ question: string; answer: string }>(folder, 'gsm8k/train.jsonl').slice(0, count);
}

export async function peerPython(): Promise<string> {
  if (process.env.TEMPER_BENCH_PYTHON) return process.env.TEMPER_BENCH_PYTHON;
  return installOnce(`trl-${TRL_VERSION}`, async (folder) => {
    announce(`installing TRL ${TRL_VERSION} with pip (once)`);
    const python = join(folder, 'env', 'bin', 'python');
    await runProgram('python3', ['-m', 'venv', join(folder, 'env')]);
    const packages = [`trl==${TRL_VERSION}`, 'peft', 'math-verify[antlr4_13_2]'];
    await runProgram(python, ['-m', 'pip', 'install', '--quiet', ...packages]);
    return python;
  });
}

/**
 * The engines that `--engines` names; by default tfjs, and torch if it starts. Without TEMPER_PYTHON, torch runs in the
 * peer's Python.
 */
export async function enginesOf(names: string | undefined, python: string): Promise<LaunchSpec[]> {
  process.env.TEMPER_PYTHON ??= python;
  const specOf = (kind: string): LaunchSpec => {
    const { data } = engineSchema.safeParse({ kind });
    if (!data?.kind) throw new InputError(`--engines: there is no engine named ${kind}.`);
    return { kind: data.kind, threads };
  };
  if (names) return [...new Set(names.split(','))].map(specOf);
  try {
    await probeEngine(specOf('torch'), 'cpu');
    return ['tfjs', 'torch'].map(specOf);
  } catch (error) {
    console.error(`Leaving out the torch engine: ${messageOf(error)}`);
    return [specOf('tfjs')];
  }
}

/** `speedup` for tfjs, which comes last, and `NAMESpeedup` for the others. */
export function speedups(rows: { name: string; speedup: number }[]): Record<string, number> {
  const others = rows.filter(({ name }) => name !== 'tfjs').map(({ name, speedup }) => [`${name}Speedup`, speedup]);
  return { ...Object.fromEntries(others), speedup: rows.find(({ name }) => name === 'tfjs')?.speedup };
}
