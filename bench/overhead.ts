/** The share of an rl stage in which nothing is sampled, verified or learned, with full weights and default checkpoints. */
import { mkdtemp, rm, writeFile } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { parseArgs } from 'node:util';
import { table } from '../cli/table.ts';
import { connect } from '../client/index.ts';
import type { RecipeInput } from '../core/recipe/recipe.ts';
import { BASE } from '../core/runs/plan.ts';
import { mean, sum } from '../core/statistics.ts';
import { ownModule } from '../infra/own-modules.ts';
import { FolderStore } from '../store/folder-store.ts';
import { stageLog, stageState } from '../store/log/log-state.ts';
import { readJournal } from '../store/log/run-view.ts';
import type { Store } from '../store/store.ts';
import { startLocal } from '../workers/local.ts';
import { stageSpan } from './fleet/stage-span.ts';

const ADDRESS = { run: 'overhead', stage: 'rl' };
const MAX_BLOCKED_SHARE = 0.03;

/** Short steps, so that the journal is written often. The reward is random, so that no update is skipped. */
function recipe(model: string, file: string): RecipeInput {
  const methods = ['random-reward', { name: 'stop-on-file', file }];
  return {
    model,
    datasets: { train: { env: 'arithmetic', difficulty: 3, size: 2000 } },
    stages: [
      { kind: 'rl', cutOff: 'graded', data: 'train', steps: 100_000, prompts: 4, samples: 4, maxTokens: 24, methods },
    ],
  };
}

async function figuresOf(store: Store): Promise<Record<string, number>> {
  const { steps } = await readJournal(store, ADDRESS);
  const records = await stageLog(store, ADDRESS).readAll();
  const seconds = await stageSpan(store, ADDRESS, BASE);
  const work = steps.map(
    ({ metrics }) => metrics.collectSeconds! - (metrics.commitSeconds ?? 0) + metrics.learnSeconds!,
  );
  const [first, last] = [steps[0]!, steps.at(-1)!];
  const inSteps =
    (Date.parse(last.at) - Date.parse(first.at)) / 1000 + first.metrics.collectSeconds! + last.metrics.learnSeconds!;
  const saved = records.flatMap((record) => (record.type === 'checkpoint' ? [record] : []));
  // Whether a step ran while a checkpoint was uploading in the background.
  const overlaps = (step: number): boolean =>
    saved.some(({ kept, before }) => step > kept.at(-1)!.step && step <= before.lastStep + 1);
  const meanWork = (during: boolean): number => mean(work.filter((_, i) => i > 0 && overlaps(i + 1) === during));
  return {
    steps: steps.length,
    checkpoints: saved.length,
    seconds,
    startAndEndSeconds: seconds - inSteps,
    betweenStepsSeconds: inSteps - sum(work),
    blockedShare: 1 - sum(work) / seconds,
    stepSeconds: meanWork(false),
    stepSecondsWhileStoring: meanWork(true),
  };
}

/** `--model ID` (default: SmolLM2-135M-Instruct). It ends after two checkpoints. */
export async function run(args: string[]): Promise<Record<string, unknown>> {
  const options = { model: { type: 'string', default: 'HuggingFaceTB/SmolLM2-135M-Instruct' } } as const;
  const { model } = parseArgs({ args, options }).values;
  const folder = await mkdtemp(join(tmpdir(), 'temper-overhead-'));
  const [store, file] = [new FolderStore(join(folder, 'store')), join(folder, 'stop')];
  const plugins = [ownModule('bench/overhead/plugin')];
  const local = await startLocal({ store: store.location, plugins, allow: [model], logLevel: 'error' });
  const temper = await connect(local.connection);
  try {
    console.error('Training until the second checkpoint, which takes about 25 minutes on two cores.');
    const result = (await temper.start(recipe(model, file), { id: ADDRESS.run, upload: false })).result();
    while ((await stageState(store, ADDRESS)).checkpoints.length < 2) await Promise.race([result, sleep(3000)]);
    await writeFile(file, '');
    await result;
    const figures = await figuresOf(store);
    console.error(table(Object.entries(figures).map(([name, value]) => [name, String(Number(value.toPrecision(3)))])));
    if (figures.blockedShare! > MAX_BLOCKED_SHARE) process.exitCode = 1;
    return figures;
  } finally {
    await temper.close();
    await local.stop();
    await rm(folder, { recursive: true, force: true });
  }
}
