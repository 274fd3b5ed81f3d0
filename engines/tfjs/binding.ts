import { createRequire } from 'node:module';
import { join } from 'node:path';
import { BINDING } from '../../infra/toolchain/tensorflow-binding.ts';

export interface Attribute {
  name: string;
  type: number;
  value: string | number | boolean | number[];
}

/**
 * The native addon of @tensorflow/tfjs-node-gpu, which runs any TensorFlow op by name. We call it without the
 * package's JavaScript layer: that layer takes several times as long per op, and we need none of its gradients.
 */
export interface Binding {
  createTensor(shape: readonly number[], dtype: number, values: Float32Array | Int32Array): number;
  deleteTensor(id: number): void;
  tensorDataSync(id: number): Float32Array | Int32Array;
  executeOp(op: string, attributes: Attribute[], inputs: number[], outputs: number): { id: number; shape: number[] }[];
  getNumOfTensors(): number;
  isUsingGpuDevice(): boolean;
  TF_Version: string;
}

// TF_DataType and TF_AttrType of TensorFlow's C API.
export const FLOAT = 1;
export const INT32 = 3;
export const ATTRIBUTE = { string: 0, int: 1, bool: 3, type: 4, shape: 5 } as const;

/** Set by `loadBinding`. */
export let binding: Binding;

/** The addon in this folder or, without one, its stand-in on the WASM backend. A process keeps the first. */
export async function loadBinding(packageFolder: string | undefined): Promise<void> {
  if (packageFolder === undefined) {
    binding ??= (await import('./wasm/binding.ts')).wasmBinding;
    return;
  }
  // It needs an addon of its own, which a machine that has to use WASM may lack too.
  (await import('./signals.ts')).keepSignalsOffThisThread();
  binding ??= createRequire(import.meta.url)(join(packageFolder, BINDING));
}
