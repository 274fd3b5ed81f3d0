import { existsSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test, vi } from 'vitest';
import { InputError } from '../../../core/errors.ts';
import { engineEnvironment } from '../../../engines/launch.ts';
import { packageRoot } from '../../../infra/own-modules.ts';
import { BINDING, TFJS_PACKAGE } from '../../../infra/toolchain/tensorflow-binding.ts';
import { bareMachine } from '../../infra/stand-ins.ts';

const machine = bareMachine();
const spec = { kind: 'tfjs', threads: 1 };
const hasStock = existsSync(join(packageRoot, 'node_modules', TFJS_PACKAGE, BINDING));

test.skipIf(hasStock)('with no native library to be had, WASM stands in, and that is said once', async () => {
  vi.stubEnv('TEMPER_LIBTENSORFLOW', '');
  machine.program('micromamba', `console.error('no network'); process.exit(1)`);
  for (const _ of [1, 2]) expect(await engineEnvironment(spec, 'auto')).toMatchObject({ TEMPER_TFJS_BACKEND: 'wasm' });
  expect(machine.said()).toMatch(/no network.*Install micromamba.*slow path/s);
  expect(machine.said().match(/slow path/g)).toHaveLength(1);
  expect(machine.calls()).toHaveLength(1);
});

test.skipIf(hasStock).each([
  ['gpu', 'TEMPER_TFJS_BACKEND', '', /Could not set up TensorFlow/],
  ['gpu', 'TEMPER_TFJS_BACKEND', 'wasm', /A GPU was asked for/],
  ['cpu', 'TEMPER_TFJS_BACKEND', 'native', /Could not set up TensorFlow/],
  ['cpu', 'TEMPER_TFJS_BACKEND', 'webgl', /native or wasm, not webgl/],
  ['cpu', 'TEMPER_LIBTENSORFLOW', 'nowhere', /no lib\/libtensorflow.so/],
])('it does not stand in on the %s with %s=%s', async (device, name, value, message) => {
  vi.stubEnv(name, value);
  const error = await engineEnvironment(spec, device).catch((thrown) => thrown);
  expect(error).toBeInstanceOf(InputError);
  expect(error.message).toMatch(message);
});
