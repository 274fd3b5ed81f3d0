/**
 * Saves a store with a run that is stopped in the middle of rl, and that leans on the defaults of results version 1.
 * The fixture must come from that version's code: npx tsx test/compatibility/save-earlier-defaults.ts FILE.tar.gz
 */
import { execFileSync } from 'node:child_process';
import { rmSync } from 'node:fs';
import { StopRequest } from '../../core/errors.ts';
import { engineEnvironment } from '../../engines/launch.ts';
import { FolderStore } from '../../store/folder-store.ts';
import { runInProcess } from '../support/pipeline.ts';
import { earlierRecipe } from './earlier-recipe.ts';

if (!process.env.TEMPER_ENGINE_DEVICE) {
  const env = { ...process.env, ...(await engineEnvironment({ kind: 'tfjs', threads: 1 }, 'cpu')) };
  execFileSync(process.execPath, [...process.execArgv, ...process.argv.slice(1)], { env, stdio: 'inherit' });
  process.exit();
}

const store = new FolderStore('/tmp/temper-saved-store');
const stopper = new AbortController();
const onProgress = ({ stage, doing, step }) => {
  if (stage === 'rl' && doing === 'step' && step === 1) stopper.abort(new StopRequest(Date.now() + 60_000));
};
await runInProcess(store, earlierRecipe, { id: 'begun', signal: stopper.signal, onProgress }).catch((error) => {
  if (!(error instanceof StopRequest)) throw error;
});
execFileSync('tar', ['-czf', process.argv[2], '--owner=0', '--group=0', '-C', store.location, '.']);
rmSync(store.location, { recursive: true });
process.exit();
