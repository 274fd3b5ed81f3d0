/** Tokens a second on each workload. Each side has the GPU to itself. */
import { sum } from '../../core/statistics.ts';
import { threads } from '../speed/setting.ts';
import { alternate, pythonSide, type Side, temperSide } from '../speed/sides.ts';
import { CONTEXT, OFFLINE, type Setup, script, type Workload } from './setup.ts';

const WARM_UP_TOKENS = 32;

export interface Job {
  model: string;
  context: number;
  /** One workload for each timed turn: see bench/speed/sides.ts. */
  rounds: Workload[];
}

export interface Report {
  /** The tokens decoded in each round. */
  tokens: number[];
}

export interface SamplingRow {
  workload: string;
  temper: number;
  vllm: number | null;
  vllmInvariant: number | null;
  speedup: number | null;
}

/**
 * A short version of a workload, to compile kernels and capture CUDA graphs. Its prompts are reversed, so that the
 * timed run finds none of its own in a prefix cache.
 */
const warmUp = ({ name, prompts, limits }: Workload): Workload => ({
  name,
  prompts: prompts.map((prompt) => prompt.toReversed()),
  limits: limits.map((row) => row.map((limit) => Math.min(limit, WARM_UP_TOKENS))),
});

export async function samplingRates(setup: Setup): Promise<SamplingRow[]> {
  const { model, workloads, machine, device, peerPython, scratch } = setup;
  const job: Job = { model, context: CONTEXT, rounds: workloads.flatMap((workload) => [warmUp(workload), workload]) };

  async function ratesOf(side: Side): Promise<number[]> {
    const { seconds, report } = (await alternate<Report>([side], job.rounds.length, scratch))[0]!;
    return workloads.map(({ name, limits }, i) => {
      const [tokens, wanted] = [report.tokens[2 * i + 1]!, sum(limits.flat())];
      if (tokens !== wanted) throw new Error(`${side.name} decoded ${tokens} tokens of ${name}, not ${wanted}.`);
      return tokens / seconds[2 * i + 1]!;
    });
  }
  const vllmRates = async (name: string, env: Record<string, string>): Promise<number[]> =>
    machine.versions.vllm && machine.gpu
      ? ratesOf(pythonSide(name, peerPython, script('sampling_vllm.py'), job, { ...OFFLINE, ...env }))
      : [];

  const engine = { kind: 'torch', threads, slots: setup.slots, kvCacheGiB: (machine.memoryGiB ?? 2) / 2 } as const;
  const temper = await ratesOf(await temperSide(script('sampling-temper.ts'), engine, job, device));
  const vllm = await vllmRates('vLLM', {});
  const invariant = await vllmRates('vLLM, batch-invariant', { VLLM_BATCH_INVARIANT: '1' });
  return workloads.map(({ name }, i) => ({
    workload: name,
    temper: temper[i]!,
    vllm: vllm[i] ?? null,
    vllmInvariant: invariant[i] ?? null,
    speedup: vllm[i] ? temper[i]! / vllm[i] : null,
  }));
}
