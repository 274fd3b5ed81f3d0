/**
 * Saves a store with two runs that were stopped in the middle of their sampling, as the file that it is given.
 * Run it before the keys of parts change: npx tsx test/compatibility/save-interrupted.ts test/fixtures/interrupted/N.tar.gz
 */
import { execFileSync } from 'node:child_process';
import { rmSync } from 'node:fs';
import { StopRequest } from '../../core/errors.ts';
import { engineEnvironment } from '../../engines/launch.ts';
import { FolderStore } from '../../store/folder-store.ts';
import { runInProcess } from '../support/pipeline.ts';

if (!process.env.TEMPER_ENGINE_DEVICE) {
  const env = { ...process.env, ...(await engineEnvironment({ kind: 'tfjs', threads: 1 }, 'cpu')) };
  execFileSync(process.execPath, [...process.execArgv, ...process.argv.slice(1)], { env, stdio: 'inherit' });
  process.exit();
}

const store = new FolderStore('/tmp/temper-saved-store');
const model = { init: { layers: 1, width: 8, heads: 1, context: 32 } };
const datasets = { train: { env: 'arithmetic', difficulty: 1, size: 8 } };
const warmUp = { kind: 'distill', name: 'warm', data: 'train', steps: 40, batchSize: 4, learningRate: 3e-2 };
const fourBatches = { samples: 1, sampleBatch: 2, maxTokens: 20 };
const runs = {
  teaching: { kind: 'distill', name: 'stopped', data: 'train', teacher: 'warm', steps: 4, batchSize: 2 },
  scoring: { kind: 'evaluate', name: 'stopped', data: ['train'], models: ['warm'], greedy: false },
};
for (const [id, stage] of Object.entries(runs)) {
  const stopper = new AbortController();
  let batches = 0;
  const onProgress = ({ doing }) => {
    if (/^(sampling|scoring)/.test(doing) && ++batches === 4) stopper.abort(new StopRequest(Date.now() + 60_000));
  };
  const recipe = { model, datasets, stages: [warmUp, { ...stage, ...fourBatches }] };
  await runInProcess(store, recipe, { id, signal: stopper.signal, onProgress }).catch((error) => {
    if (!(error instanceof StopRequest)) throw error;
  });
}
execFileSync('tar', ['-czf', process.argv[2], '--owner=0', '--group=0', '-C', store.location, '.']);
rmSync(store.location, { recursive: true });
process.exit();
