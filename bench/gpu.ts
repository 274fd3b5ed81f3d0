/** Sampling beside vLLM, and a GRPO step beside TRL with vLLM, on one GPU. docs/performance.md has the method. */
import { parseArgs } from 'node:util';
import { table } from '../cli/table.ts';
import { InputError } from '../core/errors.ts';
import { withScratch } from '../infra/scratch.ts';
import { type GrpoRow, grpoSteps } from './gpu/grpo.ts';
import { type SamplingRow, samplingRates } from './gpu/sampling.ts';
import { prepare } from './gpu/setup.ts';
import { positive } from './speed/setting.ts';

const PARTS = ['sampling', 'full', 'lora'] as const;

const options = {
  small: { type: 'boolean', default: false },
  only: { type: 'string', default: PARTS.join() },
  slots: { type: 'string' },
  steps: { type: 'string', default: '3' },
  'trl-micro-batches': { type: 'string', default: '8,16,32' },
} as const;

const shown = (value: number | null, digits: number): string => value?.toFixed(digits) ?? '-';
const percent = (share: number | null): string => (share === null ? '-' : `${(100 * share).toFixed(1)}%`);

function samplingTable(rows: SamplingRow[]): string {
  const cells = rows.map(({ workload, temper, vllm, vllmInvariant, speedup }) => [
    workload,
    ...[temper, vllm, vllmInvariant].map((rate) => shown(rate, 0)),
    shown(speedup, 2),
  ]);
  return table([['TOKENS/S', 'TEMPER', 'VLLM', 'BATCH-INVARIANT', 'SPEEDUP'], ...cells]);
}

function grpoTable(rows: GrpoRow[]): string {
  const cells = rows.map((row) => [
    `${row.weights}: ${row.name}`,
    ...[row.stepSeconds, row.sampleSeconds, row.learnSeconds].map((seconds) => shown(seconds, 2)),
    ...[row.blockedShare, row.learnerShareOfPeak].map(percent),
    shown(row.tokens, 0),
    shown(row.peakGiB, 1),
    shown(row.speedup, 2),
  ]);
  const heading = ['', 'STEP S', 'SAMPLE S', 'LEARN S', 'BLOCKED', 'LEARNER OF PEAK', 'TOKENS', 'PEAK GIB', 'SPEEDUP'];
  return table([heading, ...cells]);
}

export async function run(args: string[]): Promise<Record<string, unknown>> {
  const { values } = parseArgs({ args, options });
  const only = values.only.split(',');
  if (!only.every((part) => PARTS.some((known) => known === part)))
    throw new InputError(`--only takes some of ${PARTS.join()}, not ${values.only}.`);
  const steps = positive('steps', values.steps);
  const slots = values.slots === undefined ? undefined : positive('slots', values.slots);
  const microBatches = values['trl-micro-batches'].split(',').map((text) => positive('trl-micro-batches', text));

  return withScratch(async (scratch) => {
    const setup = { ...(await prepare(scratch, values.small)), slots };
    const sampling = only.includes('sampling') ? await samplingRates(setup) : [];
    if (sampling.length > 0) console.error(`\n${samplingTable(sampling)}\n`);
    const grpo: GrpoRow[] = [];
    for (const weights of ['full', 'lora'] as const)
      if (only.includes(weights)) grpo.push(...(await grpoSteps(setup, { weights, steps, microBatches })));
    if (grpo.length > 0) console.error(`\n${grpoTable(grpo)}`);

    const speedupWith = (weights: string): number | null =>
      grpo.find((row) => row.weights === weights && row.name === 'Temper')?.speedup ?? null;
    const speedups = sampling.flatMap(({ speedup }) => speedup ?? []);
    return {
      speedup: speedupWith('full'),
      loraSpeedup: speedupWith('lora'),
      // The workload on which Temper does worst.
      samplingSpeedup: speedups.length > 0 ? Math.min(...speedups) : null,
      ...setup.machine,
      sampling,
      grpo,
    };
  });
}
