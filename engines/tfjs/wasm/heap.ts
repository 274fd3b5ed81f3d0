/** The WASM backend's kernels and memory, without the tensors and the engine of tfjs-core. */
import { createRequire } from 'node:module';
import type { BackendWasm } from '@tensorflow/tfjs-backend-wasm';
import type { NamedAttrMap, NamedTensorInfoMap, TensorInfo } from '@tensorflow/tfjs-core';

const require = createRequire(import.meta.url);
const tf: typeof import('@tensorflow/tfjs-core') = require('@tensorflow/tfjs-core');
export const { version_wasm: version } = require('@tensorflow/tfjs-backend-wasm') as { version_wasm: string };

/**
 * A shape and a reference-counted buffer. A function that returns one passes a reference, which the caller must
 * release.
 */
export type Value = TensorInfo;

// The backend's threads need browser workers. SIMD is required, because the engine's fingerprint assumes that build.
tf.env().set('WASM_HAS_MULTITHREAD_SUPPORT', false);
if (!(await tf.env().getAsync('WASM_HAS_SIMD_SUPPORT')) || !(await tf.setBackend('wasm'))) {
  throw new Error('The WASM backend of tfjs did not start. It needs a Node and a CPU with WebAssembly SIMD.');
}
const backend = tf.backend() as BackendWasm;

/** WebAssembly addresses at most 4 GiB. */
const HEAP_FLOATS = 2 ** 30;

export const sizeOf = (shape: readonly number[]): number => shape.reduce((product, length) => product * length, 1);

// The backend does not check for a failed malloc, and would write at address 0. This wrapper adds the check.
const write = backend.write.bind(backend);
backend.write = (values, shape, dtype) => {
  const dataId = sizeOf(shape) < HEAP_FLOATS ? write(null, shape, dtype) : undefined;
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

/**
 * Gives `work` a view of matrix `index` of a batch. The view has a fresh id, which is discarded afterwards. Kernels
 * cache prepared operands by id, and would otherwise reuse them after the values have changed.
 */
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
