/** The choice between native TensorFlow and the WASM backend. Importing this file loads neither. */

import { InputError, messageOf } from '../../core/errors.ts';
import type { Device } from '../../core/interfaces/engine.ts';
import { announce } from '../../infra/toolchain/install-once.ts';
import { ensureTensorflow, type TensorflowInstall } from '../../infra/toolchain/tensorflow.ts';

export const SLOW_PATH = 'the WASM backend, which is the slow path: one thread, 4 GiB and no GPU';

/**
 * Once native TensorFlow has failed, this process does not try it again, so that all its stages use the same backend.
 */
let hasFallenBack = false;
let hasAnnouncedSlowPath = false;

export function askedBackend(): 'native' | 'wasm' | undefined {
  const name = process.env.TEMPER_TFJS_BACKEND || undefined;
  if (name === undefined || name === 'native' || name === 'wasm') return name;
  throw new InputError(`TEMPER_TFJS_BACKEND is native or wasm, not ${name}. Unset it to take the best there is.`);
}

/**
 * The native library, installed if need be, or undefined for WASM. It falls back to WASM only if the user did not ask
 * for the native backend, a GPU or a particular library.
 */
export async function nativeBackend(device: Device): Promise<TensorflowInstall | undefined> {
  const asked = askedBackend();
  if (asked === 'wasm' && device === 'gpu') {
    throw new InputError('A GPU was asked for, but TEMPER_TFJS_BACKEND is wasm. Unset it, or use the CPU.');
  }
  if (asked === 'wasm') return undefined;
  if (asked === 'native' || device === 'gpu' || process.env.TEMPER_LIBTENSORFLOW) return ensureTensorflow();
  if (hasFallenBack) return undefined;
  return ensureTensorflow().catch((error) => {
    if (!hasFallenBack) announce(messageOf(error));
    hasFallenBack = true;
    return undefined;
  });
}

export function announceSlowPath(): void {
  if (!hasAnnouncedSlowPath) announce(`the tfjs engine runs on ${SLOW_PATH}`);
  hasAnnouncedSlowPath = true;
}
