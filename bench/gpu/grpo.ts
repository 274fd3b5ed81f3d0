/** A whole GRPO step: Temper under Temporal, and then TRL with vLLM colocated. Each side has the GPU to itself. */
import { writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { connect } from '../../client/index.ts';
import { messageOf } from '../../core/errors.ts';
import { Random } from '../../core/random.ts';
import type { RecipeInput } from '../../core/recipe/recipe.ts';
import { mean, sum } from '../../core/statistics.ts';
import { ownModule } from '../../infra/own-modules.ts';
import { runProgram } from '../../infra/toolchain/programs.ts';
import { FolderStore } from '../../store/folder-store.ts';
import { readJournal } from '../../store/log/run-view.ts';
import { startLocal } from '../../workers/local.ts';
import type { Report, Workload } from '../grpo.ts';
import { threads } from '../speed/setting.ts';
import { alternate, pythonSide } from '../speed/sides.ts';
import { OFFLINE, type Setup } from './setup.ts';

const FULL = { prompts: 32, samples: 8, maxTokens: 512 };
const SMALL = { prompts: 2, samples: 4, maxTokens: 6 };
const RANK = 16;
/** The first step compiles, on both sides. */
const WARM_UP_STEPS = 1;
const MEMORY_EVERY_MS = 250;

type Weights = 'full' | 'lora';
type Job = Omit<Workload, 'rank'> & { rank: number | null };

/** Means over the timed steps. */
interface Timed {
  stepSeconds: number;
  sampleSeconds: number;
  learnSeconds: number;
  tokens: number;
}

export interface GrpoRow extends Timed {
  name: string;
  weights: Weights;
  /** The share of a step in which nothing is sampled, verified or learned. */
  blockedShare: number;
  learnerShareOfPeak: number;
  peakGiB: number | null;
  speedup: number | null;
}

/** A byte is a token, so these are prompts of 60 to 200 tokens. */
function questions(count: number): string[] {
  const random = new Random('questions');
  const letter = (): string => random.pick([...'abcdefghijklmnopqrstuvwxyz']);
  return Array.from({ length: count }, () => Array.from({ length: random.integer(60, 199) }, letter).join(''));
}

/** Runs `work`, and adds the peak GPU memory that nvidia-smi reported during it. */
async function watchingMemory(setup: Setup, work: () => Promise<Timed>): Promise<Timed & Pick<GrpoRow, 'peakGiB'>> {
  if (!setup.machine.gpu) return { ...(await work()), peakGiB: null };
  const readings: number[] = [];
  const read = async (): Promise<void> => {
    const printed = await runProgram('nvidia-smi', ['--query-gpu=memory.used', '--format=csv,noheader,nounits']);
    readings.push(...printed.trim().split('\n').map(Number));
  };
  await read();
  const timer = setInterval(read, MEMORY_EVERY_MS);
  return { ...(await work().finally(() => clearInterval(timer))), peakGiB: Math.max(...readings) / 1024 };
}

async function temperStep({ scratch, device, machine, slots }: Setup, job: Job): Promise<Timed> {
  const { model, data, rank, reward, steps, prompts, samples, maxTokens, learningRate } = job;
  // One extra step: steps are timed between journal records, so the last timed step needs a record after it.
  const stage = { steps: steps + 1, prompts, samples, maxTokens, learningRate, methods: ['file-order'] };
  const recipe: RecipeInput = {
    model,
    engine: machine.memoryGiB ? { memoryGiB: machine.memoryGiB, slots } : { kind: 'torch', slots: prompts * samples },
    ...(rank && { lora: { rank } }),
    datasets: { train: { path: data, verifier: reward } },
    stages: [{ kind: 'rl', data: 'train', cutOff: 'graded', ...stage }],
  };
  const store = new FolderStore(join(scratch, `store-${rank}`));
  const plugins = [ownModule('bench/speed/plugin')];
  const local = await startLocal({ store: store.location, plugins, allow: [scratch], device, alone: true });
  const temper = await connect(local.connection);
  try {
    await (await temper.start(recipe, { id: 'gpu', upload: false })).result();
  } finally {
    await temper.close();
    await local.stop();
  }
  const taken = (await readJournal(store, { run: 'gpu', stage: 'rl' })).steps.slice(WARM_UP_STEPS);
  if (taken.some(({ metrics }) => metrics.signal! < 1)) throw new Error('A group was tied, so work was skipped.');
  const [learned, sampled] = [taken.slice(0, -1), taken.slice(1)];
  return {
    stepSeconds: (Date.parse(taken.at(-1)!.at) - Date.parse(taken[0]!.at)) / 1000 / learned.length,
    // This includes the time of commits, since they overlap with decoding.
    sampleSeconds: mean(sampled.map(({ metrics }) => metrics.collectSeconds!)),
    learnSeconds: mean(learned.map(({ metrics }) => metrics.learnSeconds!)),
    tokens: mean(learned.map(({ metrics }) => metrics.tokens!)),
  };
}

/** TRL's fastest settings that still keep fp32 master weights, as Temper does. */
function trlSettings({ versions }: Setup['machine']): object {
  return {
    use_cpu: false,
    bf16: true,
    model_init_kwargs: { dtype: 'float32', attn_implementation: versions['flash-attn'] ? 'flash_attention_2' : 'sdpa' },
    use_liger_kernel: versions['liger-kernel'] !== null,
    use_vllm: true,
    vllm_mode: 'colocate',
    vllm_gpu_memory_utilization: 0.2,
    vllm_max_model_length: 1024,
    // This correction would cost one more forward pass.
    vllm_importance_sampling_correction: false,
  };
}

async function trlStep({ peerPython, machine, scratch }: Setup, job: Job, microBatch: number): Promise<Timed> {
  const trlJob = { ...job, threads, microBatch, settings: machine.gpu ? trlSettings(machine) : {} };
  const side = pythonSide('TRL', peerPython, 'grpo_trl.py', trlJob, machine.gpu ? OFFLINE : undefined);
  const { seconds, report } = (await alternate<Report>([side], job.steps, scratch))[0]!;
  const timed = report.steps.slice(WARM_UP_STEPS);
  return {
    stepSeconds: mean(seconds.slice(WARM_UP_STEPS)),
    sampleSeconds: mean(timed.map(({ sampleSeconds }) => sampleSeconds)),
    learnSeconds: mean(timed.map(({ learnSeconds }) => learnSeconds)),
    tokens: mean(timed.map(({ tokens }) => tokens)),
  };
}

/** TRL runs with each of `microBatches`, and the speedup is over its fastest. */
export async function grpoSteps(
  setup: Setup,
  { weights, steps: timed, microBatches }: { weights: Weights; steps: number; microBatches: number[] },
): Promise<GrpoRow[]> {
  const { machine, model, scratch, isSmall } = setup;
  const [size, steps, data] = [isSmall ? SMALL : FULL, WARM_UP_STEPS + timed, join(scratch, 'questions.jsonl')];
  const asked = questions((steps + 1) * size.prompts);
  await writeFile(data, asked.map((question) => `${JSON.stringify({ question, answer: '0' })}\n`).join(''));
  const rank = weights === 'lora' ? RANK : null;
  const job: Job = { ...size, model, data, steps, rank, reward: 'text-hash', learningRate: 1e-6 };

  console.error(`Temper, ${weights}: ${steps + 1} steps`);
  const sides = [{ name: 'Temper', ...(await watchingMemory(setup, () => temperStep(setup, job))) }];
  const hasTrl = machine.versions.trl && (isSmall || machine.versions.vllm);
  for (const microBatch of hasTrl ? (isSmall ? [size.samples] : microBatches) : []) {
    const name = `TRL, micro-batch ${microBatch}`;
    try {
      sides.push({ name, ...(await watchingMemory(setup, () => trlStep(setup, job, microBatch))) });
    } catch (error) {
      // A larger micro-batch may not fit. If the first fails, something else is wrong.
      if (sides.length === 1) throw error;
      console.error(`Leaving out ${name}. ${messageOf(error)}`);
    }
  }

  const peerSeconds = Math.min(...sides.slice(1).map(({ stepSeconds }) => stepSeconds));
  // FLOPs per weight and token: 2 forward, 2 backward, and 2 for the weight's gradient, which LoRA does not need.
  const flopsPerToken = (rank ? 4 : 6) * machine.parameters;
  const promptTokens = sum(asked.map(({ length }) => length)) / (steps + 1);
  return sides.map((side) => ({
    ...side,
    weights,
    blockedShare: 1 - (side.sampleSeconds + side.learnSeconds) / side.stepSeconds,
    learnerShareOfPeak: (flopsPerToken * (side.tokens + promptTokens)) / side.learnSeconds / machine.peakFlops,
    speedup: sides.length > 1 ? peerSeconds / side.stepSeconds : null,
  }));
}
