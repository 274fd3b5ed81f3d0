import { expect, test } from 'vitest';
import { matMul } from '../../engines/tfjs/ops.ts';
import { engineCall, floats } from '../../engines/tfjs/tensor.ts';

/** A product takes one of several routes by its shape, and the tiny models do not reach them all. */
export function productTests() {
  test.each([
    { stack: [], rows: 7, inner: 256, columns: 1024, transpose: 'right' },
    { stack: [], rows: 2, inner: 256, columns: 1024, transpose: 'right' },
    { stack: [5], rows: 3, inner: 64, columns: 17, transpose: 'right' },
    { stack: [5], rows: 3, inner: 40, columns: 64, transpose: 'none' },
    { stack: [2], rows: 40, inner: 30, columns: 64, transpose: 'left' },
  ])('%o is exact on small integers', async ({ stack, rows, inner, columns, transpose }) => {
    const count = stack[0] ?? 1;
    const a = Array.from({ length: count * rows * inner }, (_, i) => ((i * i) % 11) - 5);
    const b = Array.from({ length: count * inner * columns }, (_, i) => ((i * i) % 13) - 6);
    const [left, right] = [transpose === 'left', transpose === 'right'];
    const expected = Array.from({ length: count * rows * columns }, (_, cell) => {
      const [matrix, i, j] = [Math.floor(cell / rows / columns), Math.floor(cell / columns) % rows, cell % columns];
      let total = 0;
      for (let k = 0; k < inner; k++) {
        const x = a[matrix * rows * inner + (left ? k * rows + i : i * inner + k)];
        total += x * b[matrix * inner * columns + (right ? j * inner + k : k * columns + j)];
      }
      return total;
    });
    const found = await engineCall(async () => {
      const x = floats(a, [...stack, ...(left ? [inner, rows] : [rows, inner])]);
      const product = matMul(x, floats(b, [...stack, ...(right ? [columns, inner] : [inner, columns])]), transpose);
      return { shape: product.shape, values: Array.from(product.floats(), (value) => value + 0) };
    });
    expect(found).toEqual({ shape: [...stack, rows, columns], values: expected });
  });
}
