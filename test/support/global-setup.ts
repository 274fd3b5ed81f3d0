import { engineEnvironment } from '../../engines/launch.ts';
import { ensureTemporalCli } from '../../infra/toolchain/temporal-cli.ts';
import { compileCheckout } from '../../scripts/compile-checkout.js';
import { ensureSeaweed } from './seaweed.ts';

/** Installs before any test's clock starts. */
export async function setup(): Promise<void> {
  process.env.TEMPER_COMPILED = await compileCheckout();
  await ensureTemporalCli();
  // Workers inherit it, so a test can call createEngine in its own process.
  Object.assign(process.env, await engineEnvironment({ kind: 'tfjs', threads: 1 }, 'cpu'));
  await ensureSeaweed();
}
