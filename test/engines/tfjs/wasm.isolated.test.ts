import { readFileSync } from 'node:fs';
import { beforeAll, describe, expect, test, vi } from 'vitest';
import { OutOfMemoryError } from '../../../core/errors.ts';
import { createEngine, engineFingerprint, probeEngine } from '../../../engines/launch.ts';
import { binding } from '../../../engines/tfjs/binding.ts';
import { matMul, zeros } from '../../../engines/tfjs/ops.ts';
import { engineCall, floats } from '../../../engines/tfjs/tensor.ts';
import { OPS } from '../../../engines/tfjs/wasm/ops.ts';
import { parityTests } from '../conformance/parity.ts';
import { samplingTests } from '../conformance/sampling.ts';
import { trainingTests } from '../conformance/training.ts';
import { productTests } from './products.ts';

vi.stubEnv('TEMPER_TFJS_BACKEND', 'wasm');
const spec = { kind: 'tfjs', threads: 1 };
const subject = { create: () => createEngine(spec), tensorCount: () => binding.getNumOfTensors() };
beforeAll(subject.create);

describe('parity', () => parityTests(subject));
describe('sampling', () => samplingTests(subject));
describe('training', () => trainingTests(subject));
describe('products', productTests);

test('it runs without the native library, under a fingerprint of its own', async () => {
  expect(process.report.getReport().sharedObjects.filter((file) => file.includes('tfjs_binding'))).toEqual([]);
  expect((await engineFingerprint(spec)).build).toBe(`${(await probeEngine(spec, 'cpu')).version} wasm`);
});

test('every op of the engine has a fallback', () => {
  const source = readFileSync(new URL('../../../engines/tfjs/ops.ts', import.meta.url), 'utf8');
  const used = new Set([...source.matchAll(/(?:run|execute)\('(\w+)'/g)].map(([, name]) => name));
  expect(Object.keys(OPS).sort()).toEqual([...used].sort());
});

test.each([[[2 ** 25, 2 ** 25]], [[2 ** 30 - 1]]])('%j does not fit, and the engine goes on', async (shape) => {
  await expect(engineCall(async () => zeros(shape))).rejects.toThrow(OutOfMemoryError);
  const product = await engineCall(async () => matMul(floats([2, 3], [1, 2]), floats([4, 5], [2, 1])).floats());
  expect([...product]).toEqual([23]);
});
