import { compileCheckout } from '../../scripts/compile-checkout.js';

/** Runs once before the unit tests. It installs nothing and needs no network. */
export async function setup(): Promise<void> {
  // Child processes then run JavaScript, which starts a second sooner than TypeScript.
  process.env.TEMPER_COMPILED = await compileCheckout();
}
