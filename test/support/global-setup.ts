import { ensureTemporalCli } from '../../infra/toolchain/temporal-cli.ts';
import { ensureTensorflow } from '../../infra/toolchain/tensorflow.ts';
import { ensureSeaweed } from './seaweed.ts';

/** Installs before any test's clock starts. */
export async function setup(): Promise<void> {
  await ensureTemporalCli();
  await ensureTensorflow();
  await ensureSeaweed();
}
