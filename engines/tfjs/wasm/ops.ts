/**
 * The WASM implementation of each op in ../ops.ts, under TensorFlow's name. Only the cases that file uses are covered.
 */
import { copy, isShared, kernel, release, share, type Value, view, withTemporaries } from './heap.ts';
import * as loops from './loops.ts';
import { product } from './product.ts';

type Op = (flags: Record<string, unknown>, ...inputs: Value[]) => Value | Value[];

const numbers = (x: Value): number[] => Array.from(view(x));
const number = (x: Value): number => view(x)[0]!;
const unary =
  (name: string): Op =>
  (_, x) =>
    kernel(name, { x });
const binary =
  (name: string): Op =>
  (_, a, b) =>
    kernel(name, { a, b });
const stacks: Op = (flags, a, b) => product(a, b, !!flags.adj_x, !!flags.adj_y);

/** Each variable's value, by its handle's id. */
const variables = new Map<Value['dataId'], Value>();

function assign(handle: Value, value: Value): Value {
  clearVariable(handle);
  variables.set(handle.dataId, value);
  return value;
}

export function clearVariable(handle: Value): void {
  const held = variables.get(handle.dataId);
  if (held) release(held);
  variables.delete(handle.dataId);
}

/** A variable's value for an update in place. It is copied first if another tensor shares its memory. */
function writable(handle: Value): Value {
  const held = variables.get(handle.dataId)!;
  return isShared(held) ? assign(handle, copy(held)) : held;
}

function logSoftmax(x: Value): Value {
  return withTemporaries((keep) => {
    const highest = keep(kernel('Max', { x }, { reductionIndices: -1, keepDims: true }));
    const shifted = keep(kernel('Sub', { a: x, b: highest }));
    const total = keep(loops.rowSums(keep(kernel('Exp', { x: shifted }))));
    return kernel('Sub', { a: shifted, b: keep(kernel('Log', { x: total })) });
  });
}

export const OPS: Record<string, Op> = {
  AddV2: binary('Add'),
  Sub: binary('Sub'),
  Mul: binary('Multiply'),
  Greater: binary('Greater'),
  Square: (_, x) => kernel('Multiply', { a: x, b: x }),
  Rsqrt: unary('Rsqrt'),
  Exp: unary('Exp'),
  Sigmoid: unary('Sigmoid'),
  Softmax: (_, logits) => kernel('Softmax', { logits }, { dim: logits.shape.length - 1 }),
  LogSoftmax: (_, x) => logSoftmax(x),
  SelectV2: (_, where, a, b) => loops.select(where, a, b),

  Mean: (_, x) => kernel('Mean', { x }, { axis: -1, keepDims: true }),
  Sum: (flags, x) => (flags.keep_dims ? loops.rowSums(x) : kernel('Sum', { x }, { axis: 0 })),
  ArgMax: (_, x) => kernel('ArgMax', { x }, { axis: -1 }),
  L2Loss: (_, x) => loops.halfSumOfSquares(x),
  TopKV2: (_, x, k) => kernel<Value[]>('TopK', { x }, { k: number(k), sorted: true }),

  MatMul: (flags, a, b) => product(a, b, !!flags.transpose_a, !!flags.transpose_b),
  BatchMatMulV2: stacks,
  BatchMatMulV3: stacks,

  Transpose: (_, x, order) => kernel('Transpose', { x }, { perm: numbers(order) }),
  Reshape: (_, x, shape) => kernel('Reshape', { x }, { shape: numbers(shape) }),
  Fill: (_, shape, value) => loops.filled(numbers(shape), number(value)),
  Slice: (_, x, begin, size) => kernel('Slice', { x }, { begin: numbers(begin), size: numbers(size) }),
  Pad(_, x, amounts) {
    const paddings = x.shape.map((_length, axis) => numbers(amounts).slice(2 * axis, 2 * axis + 2));
    return kernel('PadV2', { x }, { paddings, constantValue: 0 });
  },
  ConcatV2: (_, ...inputs) => kernel('Concat', inputs.slice(0, -1), { axis: number(inputs.at(-1)!) }),
  SplitV: (_, x, sizes, axis) =>
    kernel<Value[]>('SplitV', { x }, { numOrSizeSplits: numbers(sizes), axis: number(axis) }),
  GatherV2: (_, x, rows) => loops.gatherRows(x, rows),
  UnsortedSegmentSum: (_, x, rows, total) => loops.sumIntoRows(x, rows, number(total)),
  GatherNd: (_, params, indices) => kernel('GatherNd', { params, indices }),
  TensorScatterAdd: (_, x, cells, values) => loops.addToCells(x, cells, values),
  InplaceUpdate(_, x, rows, values) {
    loops.overwriteRows(x, rows, values);
    return share(x);
  },

  VarHandleOp: () => loops.filled([], 0),
  AssignVariableOp(_, handle, value) {
    assign(handle, share(value));
    return [];
  },
  ReadVariableOp: (_, handle) => share(variables.get(handle.dataId)!),
  ResourceApplyAdam(_, ...inputs) {
    loops.adam(inputs.slice(0, 3).map(writable), inputs.at(-1)!, inputs.slice(5, -1).map(number));
    return [];
  },
};
