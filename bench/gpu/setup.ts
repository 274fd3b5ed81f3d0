/** The random model and the workloads of `gpu`, and what the machine has. Nothing is downloaded. */
import { readFile, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import type { Device } from '../../core/interfaces/engine.ts';
import type { InitSpec } from '../../core/recipe/model-spec.ts';
import { probeEngine } from '../../engines/launch.ts';
import { ensurePython } from '../../engines/torch/python.ts';
import { runProgram } from '../../infra/toolchain/programs.ts';
import { initModel } from '../../models/init.ts';
import { byteVocabulary } from '../../models/tokenizers/byte-tokenizer.ts';

/** Qwen2.5-1.5B's shape. */
const FULL = { layers: 28, width: 1536, heads: 12, hidden: 8960, vocabulary: 151_936 };
const SMALL = { layers: 2, width: 32, heads: 4, hidden: 64, vocabulary: 2000 };
export const CONTEXT = 4096;

/** Every answer runs to its limit. `limits` has a row for each prompt. */
export interface Workload {
  name: string;
  prompts: number[][];
  limits: number[][];
}

export interface Machine {
  gpu: string | null;
  memoryGiB: number | null;
  /** The rate of a large matrix product, in the precision that is trained in. */
  peakFlops: number;
  parameters: number;
  /** Null for a peer that is not installed. */
  versions: Record<'torch' | 'transformers' | 'trl' | 'vllm' | 'liger-kernel' | 'flash-attn', string | null>;
}

export interface Setup {
  isSmall: boolean;
  device: Device;
  /** Overrides the number of slots that the plan would choose. */
  slots?: number;
  scratch: string;
  model: string;
  /** The Python that has vLLM and TRL. */
  peerPython: string;
  workloads: Workload[];
  machine: Machine;
}

export const script = (name: string): string => fileURLToPath(new URL(name, import.meta.url));

/** For Python peers. They stay off the network, and on this machine's loopback. */
export const OFFLINE: Record<string, string> = {
  HF_HUB_OFFLINE: '1',
  VLLM_NO_USAGE_STATS: '1',
  VLLM_HOST_IP: '127.0.0.1',
  GLOO_SOCKET_IFNAME: 'lo',
  NCCL_SOCKET_IFNAME: 'lo',
  // FlashInfer would fetch or compile its kernels on first use.
  VLLM_USE_FLASHINFER_SAMPLER: '0',
};

/**
 * Writes a model folder without weights. Text is read byte by byte, and made-up words fill the rest of the vocabulary.
 */
async function describeModel(folder: string, { vocabulary, ...sizes }: typeof FULL): Promise<void> {
  const spec: InitSpec = { architecture: 'qwen2', kvHeads: 2, context: CONTEXT, ...sizes };
  await initModel(spec, 0, folder, { weights: false });
  const read = async (name: string) => JSON.parse(await readFile(join(folder, name), 'utf8'));
  const [config, tokenizer] = [await read('config.json'), await read('tokenizer.json')];
  for (let id = byteVocabulary; id < vocabulary; id++) tokenizer.model.vocab[`Ġw${id}`] = id;
  await writeFile(join(folder, 'config.json'), JSON.stringify({ ...config, vocab_size: vocabulary }));
  await writeFile(join(folder, 'tokenizer.json'), JSON.stringify(tokenizer));
}

export async function prepare(scratch: string, isSmall: boolean): Promise<Setup> {
  const [device, model] = [isSmall ? 'cpu' : 'gpu', join(scratch, 'model')] as const;
  if (!isSmall) await probeEngine({ kind: 'torch', threads: 1 }, device);
  const peerPython = process.env.TEMPER_BENCH_PYTHON ?? (await ensurePython());
  await describeModel(model, isSmall ? SMALL : FULL);
  const printed = await runProgram(peerPython, [script('setup.py'), model, device], { env: OFFLINE });
  const { workloads, machine } = JSON.parse(printed) as Pick<Setup, 'workloads' | 'machine'>;
  console.error(`${machine.gpu ?? 'CPU'}; ${machine.parameters.toLocaleString('en')} parameters`);
  for (const peer of ['vllm', 'trl'] as const)
    if (!machine.versions[peer]) console.error(`Leaving out ${peer}: ${peerPython} does not have it.`);
  return { isSmall, device, scratch, model, peerPython, workloads, machine };
}
