/**
 * Ops written as JavaScript loops, because the WASM backend lacks them, or copies value by value where whole rows would
 * do.
 */
import { allocate, copy, sizeOf, type Value, view } from './heap.ts';

const rowSize = (x: Value): number => sizeOf(x.shape.slice(1));

export function filled(shape: number[], value: number): Value {
  const result = allocate(shape);
  view(result).fill(value);
  return result;
}

export function gatherRows(x: Value, rows: Value): Value {
  const result = allocate([...rows.shape, ...x.shape.slice(1)]);
  const [to, from, indices, width] = [view(result), view(x), view(rows), rowSize(x)];
  for (let i = 0, at = 0; i < indices.length; i++) {
    const start = indices[i]! * width;
    for (let j = 0; j < width; j++) to[at++] = from[start + j]!;
  }
  return result;
}

export function sumIntoRows(x: Value, rows: Value, total: number): Value {
  const result = filled([total, ...x.shape.slice(rows.shape.length)], 0);
  const [to, from, indices, width] = [view(result), view(x), view(rows), rowSize(result)];
  for (let i = 0, at = 0; i < indices.length; i++) {
    const start = indices[i]! * width;
    for (let j = 0; j < width; j++) to[start + j]! += from[at++]!;
  }
  return result;
}

export function overwriteRows(x: Value, rows: Value, values: Value): void {
  const [to, from, width] = [view(x), view(values), rowSize(x)];
  for (const [i, row] of view(rows).entries()) to.set(from.subarray(i * width, (i + 1) * width), row * width);
}

export function addToCells(x: Value, cells: Value, values: Value): Value {
  const result = copy(x);
  const [to, at, width] = [view(result), view(cells), rowSize(x)];
  for (const [i, value] of view(values).entries()) to[at[2 * i]! * width + at[2 * i + 1]!]! += value;
  return result;
}

/** Each choice has the condition's shape, or is a scalar. */
export function select(where: Value, a: Value, b: Value): Value {
  const result = allocate(where.shape);
  const [to, flags, yes, no] = [view(result), view(where), view(a), view(b)];
  for (let i = 0; i < to.length; i++) to[i] = flags[i] ? yes[i % yes.length]! : no[i % no.length]!;
  return result;
}

/** Sums in double precision. The backend sums in fp32, which loses accuracy over a whole vocabulary. */
export function rowSums(x: Value): Value {
  const result = allocate(x.shape.with(-1, 1));
  const [to, from, width] = [view(result), view(x), x.shape.at(-1)!];
  for (let row = 0, at = 0; row < to.length; row++) {
    let total = 0;
    for (let j = 0; j < width; j++) total += from[at++]!;
    to[row] = total;
  }
  return result;
}

export function halfSumOfSquares(x: Value): Value {
  let total = 0;
  for (const value of view(x)) total += value * value;
  return filled([], total / 2);
}

/** In place, and without bias correction. */
export function adam(state: Value[], gradient: Value, [rate, beta1, beta2, epsilon]: number[]): void {
  const [weight, first, second] = state.map(view) as [Float32Array, Float32Array, Float32Array];
  const gradients = view(gradient);
  for (let i = 0; i < gradients.length; i++) {
    first[i]! += (gradients[i]! - first[i]!) * (1 - beta1!);
    second[i]! += (gradients[i]! ** 2 - second[i]!) * (1 - beta2!);
    weight[i]! -= (rate! * first[i]!) / (Math.sqrt(second[i]!) + epsilon!);
  }
}
