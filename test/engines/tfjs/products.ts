import { expect, test } from 'vitest';
import { initSchema } from '../../../core/recipe/model-spec.ts';
import { TfjsEngine } from '../../../engines/tfjs/engine.ts';
import { matMul } from '../../../engines/tfjs/ops.ts';
import { engineCall, floats } from '../../../engines/tfjs/tensor.ts';
import { initModel } from '../../../models/init.ts';
import { temporaryFolder } from '../../support/folders.ts';
import { ADAM, opened } from '../conformance/fixtures.ts';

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

  test('a wide model samples what it scores, with its adapter merged, apart or off', async () => {
    const folder = temporaryFolder();
    await initModel(initSchema.parse({ layers: 1, width: 256, kvHeads: 2 }), 1, folder);
    const train = { lora: { rank: 4, alpha: 8, seed: 1 } };
    const engine = await opened({ create: async () => new TfjsEngine() }, { policy: { folder, train } });
    const prefix = [5, 6, 7];
    const sequenceOf = (targets) => ({
      tokens: [...prefix, ...targets],
      targets,
      positions: targets.map((_, i) => prefix.length + i),
    });
    await engine.learner.accumulate({ name: 'policy', sequences: [sequenceOf([8])], microBatch: 1, weigh: () => [1] });
    await engine.learner.step('policy', ADAM);
    for (const [maxTokens, adapter] of [
      [16, true],
      [4, true],
      [4, false],
    ]) {
      const model = { name: 'policy', adapter };
      const requests = [{ prefix, count: 7, maxTokens, temperature: 1, stopTokens: [], seed: 1 }];
      const [completions] = await engine.sampler.sample({ models: [model], requests });
      const sequences = completions.map(({ tokens }) => sequenceOf(tokens));
      const scored = (await engine.learner.score({ model, sequences, microBatch: 7 })).flatMap(
        ({ logprobs }) => logprobs,
      );
      expect(completions.flatMap(({ logprobs }) => logprobs)).toEqual(scored.map((value) => expect.closeTo(value, 4)));
    }
  });
}
