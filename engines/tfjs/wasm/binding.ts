/** The native addon's interface, on the WASM backend of tfjs. Importing this file starts that backend. */

import type { Binding } from '../addon-api.ts';
import { FLOAT } from '../addon-api.ts';
import { allocate, release, type Value, version, view } from './heap.ts';
import { clearVariable, OPS } from './ops.ts';

const values = new Map<number, Value>();
let nextId = 0;

function register(value: Value): { id: number; shape: number[] } {
  values.set(nextId, value);
  return { id: nextId++, shape: value.shape };
}

export const wasmBinding: Binding = {
  createTensor(shape, dtype, data) {
    const value = allocate(shape, dtype === FLOAT ? 'float32' : 'int32');
    view(value).set(data);
    return register(value).id;
  },
  deleteTensor(id) {
    clearVariable(values.get(id)!);
    release(values.get(id)!);
    values.delete(id);
  },
  tensorDataSync: (id) => view(values.get(id)!).slice() as Float32Array | Int32Array,
  executeOp(name, attributes, inputs) {
    const op = OPS[name];
    if (!op) throw new Error(`The op ${name} has no WASM fallback.`);
    const flags = Object.fromEntries(attributes.map((attribute) => [attribute.name, attribute.value]));
    return [op(flags, ...inputs.map((id) => values.get(id)!))].flat().map(register);
  },
  getNumOfTensors: () => values.size,
  isUsingGpuDevice: () => false,
  TF_Version: version,
};
