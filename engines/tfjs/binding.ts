import { createRequire } from 'node:module';
import { join } from 'node:path';
import { BINDING } from '../../infra/toolchain/tensorflow-binding.ts';
import type { Binding } from './addon-api.ts';

/** Set by `loadBinding`. */
export let binding: Binding;

/** The addon in this folder or, without one, its stand-in on the WASM backend. A process keeps the first. */
export async function loadBinding(packageFolder: string | undefined): Promise<void> {
  if (packageFolder === undefined) {
    binding ??= (await import('./wasm/binding.ts')).wasmBinding;
    return;
  }
  // It needs an addon of its own, which a machine that has to use WASM may lack too.
  (await import('./signals.ts')).keepSignalsOffThisThread();
  binding ??= createRequire(import.meta.url)(join(packageFolder, BINDING));
}
