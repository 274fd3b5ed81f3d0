import { engineEnvironment } from '../../engines/launch.ts';
import { ensureTemporalCli } from '../../infra/toolchain/temporal-cli.ts';
import { compileCheckout } from '../../scripts/compile-checkout.js';
import { ensureSeaweed } from './seaweed.ts';
import { ensureTriton } from './triton.ts';

/** Installs before any test's clock starts. */
export async function setup(): Promise<void> {
  process.env.TEMPER_COMPILED = await compileCheckout();
  await ensureTemporalCli();
  // Workers inherit it, so a test can call createEngine in its own process.
  Object.assign(process.env, await engineEnvironment({ kind: 'tfjs', threads: 1 }, 'cpu'));
  await ensureSeaweed();
  await ensureTriton();
  // Node parses these at every start, which doubles its cost. From here on the tests need only loopback.
  if (!process.env.TEMPER_TEST_HUB) delete process.env.NODE_EXTRA_CA_CERTS;
}
