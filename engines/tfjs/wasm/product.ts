import { allocate, kernel, release, sizeOf, type Value, view, withMatrix, withTemporaries } from './heap.ts';

/**
 * For a batch of matrices with fewer multiplications each than this, the SIMD kernel's set-up costs more than it saves.
 */
const SMALL = 2 ** 12;

function transposed(x: Value): Value {
  return kernel('Transpose', { x }, { perm: x.shape.length === 2 ? [1, 0] : [0, 2, 1] });
}

/**
 * A matrix product, single or batched. The backend uses SIMD only for two single, untransposed matrices, and is many
 * times slower otherwise. So this transposes first, and loops over the batch.
 */
export function product(left: Value, right: Value, transposeA: boolean, transposeB: boolean): Value {
  const work = sizeOf(left.shape.slice(-2)) * right.shape.at(transposeB ? -2 : -1)!;
  if (left.shape.length === 3 && left.shape[0]! > 1 && work < SMALL) {
    return kernel('BatchMatMul', { a: left, b: right }, { transposeA, transposeB });
  }
  return withTemporaries((keep) => {
    const [a, b] = [transposeA ? keep(transposed(left)) : left, transposeB ? keep(transposed(right)) : right];
    const productAt = (i: number): Value =>
      withMatrix(a, i, (one) =>
        withMatrix(b, i, (other) =>
          kernel('BatchMatMul', { a: one, b: other }, { transposeA: false, transposeB: false }),
        ),
      );
    if (a.shape.length === 2) return productAt(0);
    const stack = allocate([a.shape[0]!, a.shape[1]!, b.shape[2]!]);
    for (let i = 0; i < a.shape[0]!; i++) {
      const matrix = productAt(i);
      view(stack).set(view(matrix), i * sizeOf(matrix.shape));
      release(matrix);
    }
    return stack;
  });
}
