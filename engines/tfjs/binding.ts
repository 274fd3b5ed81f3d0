import { createRequire } from 'node:module';
import { join } from 'node:path';
import { BINDING } from '../../infra/toolchain/tensorflow-binding.ts';
import type { Binding } from './addon-api.ts';

/** Set by `loadBinding`. */
export let binding: Binding;

/** Loads the native addon in this folder, or the WASM implementation if there is none. Only the first call decides. */
export async function loadBinding(packageFolder: string | undefined): Promise<void> {
  if (packageFolder === undefined) {
    binding ??= (await import('./wasm/binding.ts')).wasmBinding;
    return;
  }
  // Imported only here, because signals.ts needs a native addon too, which a machine that uses WASM may lack.
  (await import('./signals.ts')).keepSignalsOffThisThread();
  binding ??= createRequire(import.meta.url)(join(packageFolder, BINDING));
}
