/**
 * Every TensorFlow op that the engine uses. Each needs a fallback in wasm/ops.ts. Type attributes are inferred from the
 * inputs, except for lists.
 */

import type { Attribute } from './addon-api.ts';
import { ATTRIBUTE, FLOAT, INT32 } from './addon-api.ts';
import { constant, execute, floats, integers, replaceTensor, type Tensor } from './tensor.ts';

type Operand = Tensor | number;

const flag = (name: string): Attribute => ({ name, type: ATTRIBUTE.bool, value: true });
const count = (name: string, value: number): Attribute => ({ name, type: ATTRIBUTE.int, value });
const dtype = (name: string, value: number): Attribute => ({ name, type: ATTRIBUTE.type, value });
const KEEP_DIMS = [flag('keep_dims')];

const run = (op: string, inputs: Tensor[], attributes?: Attribute[]): Tensor => execute(op, inputs, attributes)[0]!;
const operand = (x: Operand): Tensor => (typeof x === 'number' ? constant(x, () => floats([x], [])) : x);
const index = (value: number): Tensor => constant(`=${value}`, () => integers([value], []));
const list = (values: readonly number[]): Tensor => constant(values.join(), () => integers(values));

export const add = (a: Tensor, b: Operand): Tensor => run('AddV2', [a, operand(b)]);
export const sub = (a: Tensor, b: Operand): Tensor => run('Sub', [a, operand(b)]);
export const mul = (a: Tensor, b: Operand): Tensor => run('Mul', [a, operand(b)]);
export const square = (x: Tensor): Tensor => run('Square', [x]);
export const rsqrt = (x: Tensor): Tensor => run('Rsqrt', [x]);
export const exp = (x: Tensor): Tensor => run('Exp', [x]);
export const sigmoid = (x: Tensor): Tensor => run('Sigmoid', [x]);
export const softmax = (x: Tensor): Tensor => run('Softmax', [x]);
export const logSoftmax = (x: Tensor): Tensor => run('LogSoftmax', [x]);
export const greater = (a: Tensor, b: Tensor): Tensor => run('Greater', [a, b]);
export const select = (where: Tensor, a: Operand, b: Operand): Tensor =>
  run('SelectV2', [where, operand(a), operand(b)]);

/** Over the last axis, which stays with length 1. */
export const rowMean = (x: Tensor): Tensor => run('Mean', [x, index(-1)], KEEP_DIMS);
export const rowSum = (x: Tensor): Tensor => run('Sum', [x, index(-1)], KEEP_DIMS);
export const rowArgMax = (x: Tensor): Tensor => run('ArgMax', [x, index(-1)], [dtype('output_type', INT32)]);
export const columnSum = (x: Tensor): Tensor => run('Sum', [x, index(0)]);
export const halfSumOfSquares = (x: Tensor): Tensor => run('L2Loss', [x]);

export function topK(x: Tensor, k: number): { values: Tensor; indices: Tensor } {
  const [values, indices] = execute('TopKV2', [x, index(k)], [], 2);
  return { values: values!, indices: indices! };
}

const sides = (left: Attribute, right: Attribute) => ({ none: [], left: [left], right: [right], both: [left, right] });
const TRANSPOSE = sides(flag('transpose_a'), flag('transpose_b'));
const ADJOINT = sides(flag('adj_x'), flag('adj_y'));

const FEW_ROWS = { min: 6, max: 128 };
/** In floats. */
const LARGE_WEIGHT = 2 ** 18;
/** A batched product goes to oneDNN if each matrix takes more multiplications than this, or is at least this wide. */
const ONEDNN_WORK = 2 ** 15;
const ONEDNN_WIDTH = 64;

/**
 * True for the shapes of decoding: a few rows times a large weight. From 6 rows on, oneDNN copies the weight into
 * another layout before it multiplies, and up to 128 rows that copy costs more than it saves. `weightTimes` avoids it.
 */
export const isFewRows = (x: Tensor, weight: Tensor): boolean =>
  x.rows >= FEW_ROWS.min && x.rows <= FEW_ROWS.max && weight.size >= LARGE_WEIGHT;

/** weight · x. The kernel copies only its right operand, so the large weight is read in place. */
export const weightTimes = (weight: Tensor, x: Tensor, transpose: 'none' | 'right'): Tensor =>
  run('BatchMatMulV2', [weight, x], ADJOINT[transpose]);

export const transposed = (x: Tensor): Tensor => run('Transpose', [x, list([1, 0])]);

/** The product of two matrices, or of two batches of matrices. `transpose` says which operands are transposed first. */
export function matMul(a: Tensor, b: Tensor, transpose: keyof typeof TRANSPOSE = 'none'): Tensor {
  if (a.shape.length === 2 && transpose === 'right' && isFewRows(a, b)) {
    return replaceTensor(weightTimes(b, a, 'right'), transposed);
  }
  if (a.shape.length === 2) return run('MatMul', [a, b], TRANSPOSE[transpose]);
  // TensorFlow gives BatchMatMulV2 to oneDNN, whose set-up costs more than the product for small matrices. It runs
  // BatchMatMulV3 with its built-in kernel.
  const work = (a.size / a.rows) * b.shape[transpose === 'right' || transpose === 'both' ? 1 : 2]!;
  if (work > ONEDNN_WORK || b.width >= ONEDNN_WIDTH) return run('BatchMatMulV2', [a, b], ADJOINT[transpose]);
  return run('BatchMatMulV3', [a, b], [...ADJOINT[transpose], dtype('Tout', FLOAT)]);
}

/** A new handle on the same memory. */
export const reshape = (x: Tensor, shape: readonly number[]): Tensor => run('Reshape', [x, list(shape)]);
export const zeros = (shape: readonly number[]): Tensor => run('Fill', [list(shape), operand(0)]);
export const slice = (x: Tensor, begin: readonly number[], size: readonly number[]): Tensor =>
  run('Slice', [x, list(begin), list(size)]);

/** Adds zeros along one axis. */
export function pad(x: Tensor, axis: number, after: number, before = 0): Tensor {
  if (after + before === 0) return reshape(x, x.shape);
  const paddings = x.shape.flatMap((_, i) => (i === axis ? [before, after] : [0, 0]));
  return run('Pad', [x, integers(paddings, [x.shape.length, 2])]);
}

export function concat(parts: Tensor[], axis: number): Tensor {
  if (parts.length === 1) return reshape(parts[0]!, parts[0]!.shape);
  return run('ConcatV2', [...parts, index(axis)], [count('N', parts.length), dtype('T', FLOAT), dtype('Tidx', INT32)]);
}

export function split(x: Tensor, sizes: number[], axis: number): Tensor[] {
  return execute('SplitV', [x, list(sizes), index(axis)], [count('num_split', sizes.length)], sizes.length);
}

export const gather = (x: Tensor, rows: Tensor): Tensor => run('GatherV2', [x, rows, index(0)]);
/** The gradient of `gather`: row i of the result sums the rows of `x` that `rows` sends there. */
export const scatter = (x: Tensor, rows: Tensor, total: number): Tensor =>
  run('UnsortedSegmentSum', [x, rows, index(total)]);
/** `cells` holds (row, column) pairs. */
export const gatherCells = (x: Tensor, cells: Tensor): Tensor => run('GatherNd', [x, cells]);
export const addToCells = (x: Tensor, cells: Tensor, values: Tensor): Tensor =>
  run('TensorScatterAdd', [x, cells, values]);

/** Changes `x` itself, and every reshape of it. */
export function overwriteRows(x: Tensor, rows: Tensor, values: Tensor): void {
  run('InplaceUpdate', [x, rows, values]).free();
}

const VARIABLE_TYPE = [dtype('dtype', FLOAT)];
// TensorFlow's reserved name for a resource that lives as long as its handle.
const ANONYMOUS: Attribute = {
  name: 'shared_name',
  type: ATTRIBUTE.string,
  value: 'cd2c89b7-88b7-44c8-ad83-06c2a9158347',
};

export function variable(value: Tensor): Tensor {
  const shape: Attribute = { name: 'shape', type: ATTRIBUTE.shape, value: [...value.shape] };
  const handle = run('VarHandleOp', [], [...VARIABLE_TYPE, shape, ANONYMOUS]);
  assign(handle, value);
  return handle;
}

export function assign(handle: Tensor, value: Tensor): void {
  execute('AssignVariableOp', [handle, value], [], 0);
}

/** The result shares the variable's memory. Free it before an update, or TensorFlow copies the whole variable. */
export const read = (handle: Tensor): Tensor => run('ReadVariableOp', [handle], VARIABLE_TYPE);

/** In place: moves both moments, then the weight by -rate * first / (sqrt(second) + epsilon). */
export function applyAdam(
  variables: [weight: Tensor, first: Tensor, second: Tensor],
  gradient: Tensor,
  { rate, beta1, beta2, epsilon }: { rate: number; beta1: number; beta2: number; epsilon: number },
): void {
  // Zero for the powers of beta turns off the op's own bias correction, which is in single precision.
  const settings = [0, 0, rate, beta1, beta2, epsilon].map(operand);
  execute('ResourceApplyAdam', [...variables, ...settings, gradient], [], 0);
}
