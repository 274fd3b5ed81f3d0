/** The WASM backend's kernels and memory, without the tensors and the engine of tfjs-core. */
import { createRequire } from 'node:module';
import type { BackendWasm } from '@tensorflow/tfjs-backend-wasm';
import type { NamedAttrMap, NamedTensorInfoMap, TensorInfo } from '@tensorflow/tfjs-core';

const require = createRequire(import.meta.url);
const tf: typeof import('@tensorflow/tfjs-core') = require('@tensorflow/tfjs-core');
export const { version_wasm: version } = require('@tensorflow/tfjs-backend-wasm') as { version_wasm: string };

/** A shape on memory that is counted by reference. Whoever is given a new one releases it. */
export type Value = TensorInfo;

// Its threads need a browser's workers, and the fingerprint names the SIMD build.
tf.env().set('WASM_HAS_MULTITHREAD_SUPPORT', false);
if (!(await tf.env().getAsync('WASM_HAS_SIMD_SUPPORT')) || !(await tf.setBackend('wasm'))) {
  throw new Error('The WASM backend of tfjs did not start. It needs a Node and a CPU with WebAssembly SIMD.');
}
const backend = tf.backend() as BackendWasm;

export const sizeOf = (shape: readonly number[]): number => shape.reduce((product, length) => product * length, 1);

// The backend checks no allocation, and would write over the start of its memory.
const write = backend.write.bind(backend);
backend.write = (values, shape, dtype) => {
  const dataId = sizeOf(shape) < 2 ** 30 ? write(null, shape, dtype) : undefined;
  if (!dataId || backend.getMemoryOffset(dataId) === 0) {
    throw new Error(`failed to allocate [${shape}] within the 4 GiB of the WASM backend`);
  }
  if (values) view({ dataId, shape, dtype }).set(values as Float32Array);
  return dataId;
};

export function kernel<Result = Value>(name: string, inputs: object, attrs: object = {}): Result {
  const { kernelFunc } = tf.getKernel(name, 'wasm');
  return kernelFunc({ inputs: inputs as NamedTensorInfoMap, attrs: attrs as NamedAttrMap, backend }) as Result;
}

export function allocate(shape: readonly number[], dtype: Value['dtype'] = 'float32'): Value {
  return backend.makeOutput([...shape], dtype);
}

/** Valid until the next allocation, which may move the memory. */
export const view = (x: Value) => backend.typedArrayFromHeap(x);

export function copy(x: Value): Value {
  const result = allocate(x.shape, x.dtype);
  view(result).set(view(x));
  return result;
}

export function share(x: Value): Value {
  backend.incRef(x.dataId);
  return x;
}

export const isShared = (x: Value): boolean => backend.refCount(x.dataId) > 1;
export const release = (x: Value): void => void backend.disposeData(x.dataId);

/** Releases what `work` passes through `keep`, however it ends. */
export function withTemporaries<T>(work: (keep: (x: Value) => Value) => T): T {
  const kept: Value[] = [];
  try {
    return work((x) => kept[kept.push(x) - 1]!);
  } finally {
    kept.forEach(release);
  }
}

/** Lends matrix `index` of a stack under an identity of its own, so that no kernel keeps what it made of it. */
export function withMatrix<T>(stack: Value, index: number, work: (matrix: Value) => T): T {
  const shape = stack.shape.slice(-2);
  const offset = backend.getMemoryOffset(stack.dataId) + index * sizeOf(shape) * Float32Array.BYTES_PER_ELEMENT;
  const matrix = backend.makeOutput(shape, 'float32', offset);
  try {
    return work(matrix);
  } finally {
    backend.wasm.tfjs.disposeData(backend.dataIdMap.get(matrix.dataId).id);
    backend.dataIdMap.delete(matrix.dataId);
  }
}
