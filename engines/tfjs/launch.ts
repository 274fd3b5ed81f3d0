/** How a process gets the tfjs engine. Importing this file does not load TensorFlow. */

import { InputError, messageOf } from '../../core/errors.ts';
import type { Device, Engine, Fingerprint } from '../../core/interfaces/engine.ts';
import type { LaunchSpec } from '../../core/recipe/engine-spec.ts';
import { ownExecArgv, ownModule } from '../../infra/own-modules.ts';
import { hasNvidiaGpu } from '../../infra/toolchain/gpu.ts';
import { runProgram } from '../../infra/toolchain/programs.ts';
import { ensureTensorflow } from '../../infra/toolchain/tensorflow.ts';
import { TFJS_VERSION } from '../../infra/toolchain/tensorflow-binding.ts';
import { describeProcessor } from '../processor.ts';
import { announceSlowPath, nativeBackend } from './backend.ts';

/**
 * The version of the engine's arithmetic, for its fingerprint. Raise it with any change that can alter a result, even
 * by rounding.
 */
const ARITHMETIC_VERSION = 2;

/** The settings that decide rounding. */
function kernelSettings({ threads }: LaunchSpec): Record<string, string> {
  return {
    TF_NUM_INTRAOP_THREADS: String(threads),
    TF_NUM_INTEROP_THREADS: '1',
    OMP_NUM_THREADS: String(threads),
    TF_ENABLE_ONEDNN_OPTS: '1',
    TF_RUN_EAGER_OP_AS_FUNCTION: 'false',
    TF_DETERMINISTIC_OPS: '1',
    NVIDIA_TF32_OVERRIDE: '0',
  };
}

/** The variables to add when starting a process that will call `createEngine`. Installs TensorFlow if need be. */
export async function engineEnvironment(spec: LaunchSpec, device: Device): Promise<Record<string, string>> {
  const native = await nativeBackend(device);
  if (!native) announceSlowPath();
  return {
    ...(native ? native.env : { TEMPER_TFJS_BACKEND: 'wasm' }),
    ...kernelSettings(spec),
    TEMPER_ENGINE_DEVICE: device,
    TF_CPP_MIN_LOG_LEVEL: '3',
    TF_FORCE_GPU_ALLOW_GROWTH: 'true',
    ...(device === 'cpu' && { CUDA_VISIBLE_DEVICES: '-1' }),
  };
}

/** The fingerprint assumes these settings, so a process that was started without them must not compute. */
function requireEnvironment(spec: LaunchSpec): void {
  for (const [name, value] of Object.entries(kernelSettings(spec))) {
    if (process.env[name] === value) continue;
    throw new Error(`${name} must be ${value}. Start the process with the variables of engineEnvironment().`);
  }
}

const processBackend = () => nativeBackend((process.env.TEMPER_ENGINE_DEVICE as Device | undefined) ?? 'auto');

async function loadTensorflow(): Promise<{ gpu: boolean }> {
  const module = await import('./binding.ts');
  await module.loadBinding((await processBackend())?.packageFolder);
  return { gpu: module.binding.isUsingGpuDevice() };
}

async function noGpu(): Promise<InputError> {
  const { version, route, cuda } = await ensureTensorflow();
  const visible = process.env.CUDA_VISIBLE_DEVICES;
  let missing = `TensorFlow ${version} (${route}) is a CPU build, or lacks its CUDA libraries. Set TEMPER_LIBTENSORFLOW to a CUDA build`;
  if (!hasNvidiaGpu())
    missing = 'there is no NVIDIA driver (/dev/nvidiactl). Install it, or start the container with --gpus all';
  else if (visible === '' || visible === '-1') missing = 'CUDA_VISIBLE_DEVICES hides every GPU. Unset it';
  else if (cuda) missing = `TensorFlow ${version} no longer finds the GPU. Check nvidia-smi`;
  return new InputError(`A GPU was asked for, but ${missing}, or use the CPU.`);
}

export async function createEngine(spec: LaunchSpec): Promise<Engine> {
  requireEnvironment(spec);
  const { gpu } = await loadTensorflow();
  if (process.env.TEMPER_ENGINE_DEVICE === 'gpu' && !gpu) throw await noGpu();
  const { TfjsEngine } = await import('./engine.ts');
  return new TfjsEngine();
}

async function describeGpu(): Promise<string> {
  const query = ['--query-gpu=name', '--format=csv,noheader'];
  const names = await runProgram('nvidia-smi', query).catch(() => 'unknown');
  return [...new Set(names.trim().split('\n'))].join(', ');
}

/** Loads TensorFlow only where it may find a GPU. */
export async function engineFingerprint(spec: LaunchSpec): Promise<Fingerprint> {
  requireEnvironment(spec);
  const native = await processBackend();
  const common = { engine: spec.kind, arithmetic: ARITHMETIC_VERSION, processor: describeProcessor() };
  if (!native) return { ...common, build: `${TFJS_VERSION} wasm`, device: 'cpu' };
  const { version, route } = native;
  const gpu = process.env.TEMPER_ENGINE_DEVICE !== 'cpu' && hasNvidiaGpu() && (await loadTensorflow()).gpu;
  return {
    ...common,
    build: `${version} ${route}`,
    device: gpu ? `gpu ${await describeGpu()}` : 'cpu',
    threads: spec.threads,
    kernels: 'oneDNN, deterministic, no TF32',
  };
}

/** Runs an op in a child process, since a bad library can crash it. */
export async function probeEngine(spec: LaunchSpec, device: Device): Promise<{ device: string; version: string }> {
  const env = await engineEnvironment(spec, device);
  const native = await nativeBackend(device);
  const args = [...ownExecArgv(), ownModule('engines/tfjs/probe'), ...(native ? [native.packageFolder] : [])];
  const output = await runProgram(process.execPath, args, { env }).catch((error) => {
    throw new InputError(`TensorFlow could not run an op (device: ${device}). Run temper doctor. ${messageOf(error)}`);
  });
  const probe = JSON.parse(output.trim().split('\n').at(-1)!);
  if (device === 'gpu' && probe.device !== 'gpu') throw await noGpu();
  return probe;
}
