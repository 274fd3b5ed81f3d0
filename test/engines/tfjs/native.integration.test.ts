import { join } from 'node:path';
import { beforeAll, describe, expect, test } from 'vitest';
import { OutOfMemoryError } from '../../../core/errors.ts';
import { createEngine } from '../../../engines/launch.ts';
import { binding } from '../../../engines/tfjs/binding.ts';
import { drawTokens } from '../../../engines/tfjs/draw.ts';
import { TfjsEngine } from '../../../engines/tfjs/engine.ts';
import { zeros } from '../../../engines/tfjs/ops.ts';
import { bucketsOf, pack } from '../../../engines/tfjs/packing.ts';
import { engineCall, floats } from '../../../engines/tfjs/tensor.ts';
import {
  accumulate,
  expectTensorsClose,
  fixture,
  opened,
  pendingGradient,
  readTensors,
} from '../conformance/fixtures.ts';
import { parityTests } from '../conformance/parity.ts';
import { samplingTests } from '../conformance/sampling.ts';
import { trainingTests } from '../conformance/training.ts';
import { productTests } from './products.ts';

const subject = {
  create: () => createEngine({ kind: 'tfjs', threads: 1 }),
  tensorCount: () => binding.getNumOfTensors(),
};
beforeAll(subject.create);

describe('parity', () => parityTests(subject));
describe('sampling', () => samplingTests(subject));
describe('training', () => trainingTests(subject));
describe('products', productTests);

describe('memory', () => {
  const gradientWith = async (budget, name) => {
    const { folder, sequences } = fixture(name);
    const engine = await opened({ create: async () => new TfjsEngine(budget) }, { policy: { folder, train: {} } });
    let held = 0;
    const before = subject.tensorCount();
    const weigh = (i) => {
      held = subject.tensorCount() - before;
      return sequences[i].weights;
    };
    await accumulate(engine, sequences, { weigh });
    return { gradient: await pendingGradient(engine), held };
  };

  test.each([{ activations: 0, keptLogits: 0 }, { activations: 20_000 }])(
    'recomputing under %o holds less and changes no bit',
    async (budget) => {
      const [kept, recomputed] = [await gradientWith({}, 'qwen3'), await gradientWith(budget, 'qwen3')];
      expect(recomputed.held).toBeLessThan(kept.held);
      expect(recomputed.gradient).toEqual(kept.gradient);
    },
  );

  test('logits in small chunks give the same gradient', async () => {
    const expected = await readTensors(join(fixture('llama').folder, 'full/gradients.safetensors'));
    expectTensorsClose((await gradientWith({ logitChunk: 150, keptLogits: 500 }, 'llama')).gradient, expected, 1e-4);
  });

  test('a failed allocation is an OutOfMemoryError', async () => {
    await expect(engineCall(async () => zeros([2 ** 25, 2 ** 25]))).rejects.toThrow(OutOfMemoryError);
  });
});

test('a shared prefix is packed once, and long sequences are not padded against short ones', () => {
  const prefix = Array.from({ length: 600 }, (_, i) => i);
  const packing = pack([1, 2, 3].map((last) => ({ tokens: [...prefix, last, last], sharedPrefix: 600 })));
  expect(packing.tokens).toHaveLength(606);
  const padded = bucketsOf(packing.segments, 9).map(({ segments, queries, keys }) => segments.length * queries * keys);
  expect(padded.reduce((sum, area) => sum + area)).toBeLessThan(0.8 * 600 ** 2);
});

describe('drawing', () => {
  const drawFrom = (logits, draw) =>
    engineCall(async () => drawTokens(floats(logits, [1, logits.length]), [{ greedy: false, ...draw }])[0].token);

  test('finds a nucleus of thousands of tokens', async () => {
    const falling = Array.from({ length: 5003 }, (_, token) => -token / 5000);
    const edge = -5000 * Math.log(1 - 0.5 * (1 - Math.exp(-5003 / 5000)));
    expect(await drawFrom(falling, { topP: 0.5, uniform: 1 - 1e-9 })).toBe(Math.floor(edge));
    expect(await drawFrom(falling, { uniform: 1 - 1e-9 })).toBe(5002);
  });

  test('refuses logits that are not finite', async () => {
    await expect(drawFrom([0, NaN, 1], { uniform: 0.5 })).rejects.toThrow(/not finite/);
  });
});
