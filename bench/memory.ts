/**
 * The tfjs engine's peak memory on a large model, and its growth over many steps. Other load on the machine affects
 * neither.
 */
import { parseArgs } from 'node:util';
import { InputError } from '../core/errors.ts';
import { withScratch } from '../infra/scratch.ts';
import { positive, threads } from './speed/setting.ts';
import { alternate, type Measured, median, temperSide } from './speed/sides.ts';

const MAX_GB = 10;
const MAX_GROWTH = 0.05;
const WINDOWS = 10;

export interface LargeReport {
  parameters: number;
  sequences: number;
  gradNorm: number;
}

export interface ToyReport {
  /** After each step. */
  tensors: number[];
  bytes: number[];
  updates: number;
}

const options = {
  only: { type: 'string' },
  layers: { type: 'string', default: '24' },
  length: { type: 'string', default: '1024' },
  steps: { type: 'string', default: '2000' },
} as const;

async function measure<Report>(script: string, threads: number, job: object): Promise<Measured<Report>> {
  const side = await temperSide(script, { kind: 'tfjs', threads }, job);
  return (await withScratch((scratch) => alternate<Report>([side], 1, scratch)))[0]!;
}

async function large(layers: number, length: number) {
  const { peakBytes, report } = await measure<LargeReport>('memory-large.ts', threads, { layers, length });
  const [peakGb, millions] = [peakBytes / 1e9, Math.round(report.parameters / 1e6)];
  const step = `A LoRA step of ${millions}M weights on ${report.sequences} x ${length} tokens`;
  console.error(`${step} peaked at ${peakGb.toFixed(2)} GB, of the ${MAX_GB} allowed.`);
  return { ...report, length, peakGb, passes: peakGb < MAX_GB && report.gradNorm > 0 };
}

async function toy(steps: number) {
  if (steps < WINDOWS) throw new InputError(`--steps must be at least ${WINDOWS}.`);
  const { tensors, bytes, updates } = (await measure<ToyReport>('memory-toy.ts', 1, { steps })).report;
  const megabytes = Array.from(
    { length: WINDOWS },
    (_, i) => median(bytes.slice((i * steps) / WINDOWS, ((i + 1) * steps) / WINDOWS)) / 1e6,
  );
  const [counts, growth] = [[...new Set(tensors)], megabytes.at(-1)! / megabytes[0]! - 1];
  console.error(`Over ${steps} steps, ${updates} of them updates, the tensor count was ${counts.join(', ')}.`);
  console.error(`Median MB in each tenth: ${megabytes.map(Math.round).join(', ')} (${(100 * growth).toFixed(1)}%).`);
  const passes = updates === steps && counts.length === 1 && growth < MAX_GROWTH;
  return { steps, updates, tensors: counts, megabytes, growth, passes };
}

export async function run(args: string[]): Promise<Record<string, unknown>> {
  const { only, layers, length, steps } = parseArgs({ args, options }).values;
  if (only && only !== 'large' && only !== 'toy') throw new InputError(`--only is large or toy, not ${only}.`);
  const figures = {
    large: only === 'toy' ? undefined : await large(positive('layers', layers), positive('length', length)),
    toy: only === 'large' ? undefined : await toy(positive('steps', steps)),
  };
  if (Object.values(figures).some((part) => part?.passes === false)) process.exitCode = 1;
  return figures;
}
