/** Repeats one run under random faults on one store, and prints the tally as JSON. Arguments: store, faults, seed. */
import { mkdtemp, rm } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { isDeepStrictEqual } from 'node:util';
import { Random } from '../../core/random.ts';
import type { RecipeInput } from '../../core/recipe/recipe.ts';
import { sum } from '../../core/statistics.ts';
import { cachePath } from '../../infra/files.ts';
import { runPrefix } from '../../store/keys.ts';
import { collectGarbage } from '../../store/log/gc.ts';
import { findRun } from '../../store/log/run-log.ts';
import { openStore } from '../../store/open-store.ts';
import type { Store } from '../../store/store.ts';
import { startSeaweed } from '../../test/support/seaweed.ts';
import { mountSmallDisk } from './disks.ts';
import { essenceOf } from './essence.ts';
import { collectDuringRun, faults, HEARTBEAT_SECONDS, type Scene } from './faults.ts';
import { Fleet } from './fleet.ts';

export interface Tally {
  faults: Record<string, number>;
  /** Counts of faults by where they hit: the plan or a stage. */
  stages: Record<string, number>;
  runs: number;
  differing: number;
  stuckOrFailed: number;
  leftoverProcesses: number;
  /**
   * Files left after gc beyond those of the undisturbed run. Log records are not counted, since each restart adds one.
   */
  extraFiles: number;
}

const STUCK_SECONDS = 180;
const MAX_FAULTS_PER_RUN = 30;
/** The chance that garbage is collected right after a fault. */
const GC_CHANCE = 0.3;

const recipe: RecipeInput = {
  model: { init: { layers: 1, width: 32, heads: 2, context: 48 } },
  datasets: {
    train: { env: 'arithmetic', size: 600, validation: 0.25 },
    test: { env: 'arithmetic', size: 100, split: 'test' },
  },
  stages: [
    { kind: 'curate', data: 'train', decontaminate: ['test'], shardSize: 50 },
    { kind: 'distill', data: 'train', steps: 150, batchSize: 16, learningRate: 1e-2 },
    { kind: 'rl', data: 'train', steps: 50, prompts: 8, samples: 8, maxTokens: 10, sampleBatch: 32 },
    { kind: 'extrapolate', factors: [2, 4], maxTokens: 10, sampleBatch: 32 },
    { kind: 'evaluate', data: ['test'], maxTokens: 10, sampleBatch: 32 },
  ],
  cache: false,
  durability: { heartbeatSeconds: HEARTBEAT_SECONDS, checkpointSeconds: 0.3 },
};

async function fileCounts(store: Store, run: string): Promise<{ records: number; others: number }> {
  const [files, begun] = [await store.list(runPrefix(run)), await store.unfinished(runPrefix(run))];
  const records = files.filter(({ key }) => key.includes('/log/')).length;
  return { records, others: files.length - records + begun.length };
}

/**
 * Injects up to `budget` faults into a run, and returns how it ended. Before each it waits for a random number of new
 * log records, so most faults come after the process has committed something.
 */
async function disturb(setting: Omit<Scene, 'stage'>, tally: Tally, budget: number): Promise<string> {
  const { fleet, store, run, random, s3 } = setting;
  const weighted = faults.flatMap((fault) => (fault.needsS3 && !s3 ? [] : Array(fault.weight).fill(fault)));
  let [records, grewAt, left] = [0, Date.now(), budget];
  let due = { stage: '', records: 0 };
  const postpone = (stage: string): void => {
    due = { stage, records: records + random.integer(0, ['distill', 'rl'].includes(stage) ? 30 : 2) };
  };
  for (; Date.now() - grewAt < STUCK_SECONDS * 1000; await sleep(200)) {
    const { close } = (await findRun(store, run)) ?? {};
    if (close) return close.error ?? close.ending;
    const now = (await fileCounts(store, run)).records;
    if (now > records) [records, grewAt] = [now, Date.now()];
    const stage = fleet.stageProcess();
    if (!stage || left === 0) continue;
    const stageName = stage.command.split(' ').at(-1)!;
    if (stageName !== due.stage) postpone(stageName);
    if (records < due.records) continue;
    const [fault, scene] = [random.pick(weighted), { ...setting, stage }];
    if ((await fault.strike(scene)) === false) continue;
    console.error(`  ${run}: ${fault.name}, in ${stageName}`);
    tally.faults[fault.name] = (tally.faults[fault.name] ?? 0) + 1;
    tally.stages[stageName] = (tally.stages[stageName] ?? 0) + 1;
    left -= 1;
    if (random.uniform() < GC_CHANCE) await collectDuringRun(scene);
    records = (await fileCounts(store, run)).records;
    postpone(stageName);
    // Give a process that was told to stop the time to exit before the next fault.
    await sleep(500);
  }
  return 'stuck';
}

async function campaign(kind: string, wanted: number, seed: number): Promise<Tally> {
  const folder = await mkdtemp(join(tmpdir(), 'temper-chaos-'));
  const s3 = kind === 's3' ? await startSeaweed() : undefined;
  Object.assign(process.env, s3?.env);
  const disks = [cachePath('scratch'), s3 ? cachePath('blobs') : cachePath('chaos-store')];
  disks.forEach(mountSmallDisk);
  const store = await openStore(s3 ? `${s3.url}/chaos` : join(disks[1]!, 'store'));
  const fleet = await Fleet.start(folder, store.location);
  const temper = await fleet.connect();
  const tally: Tally = {
    faults: {},
    stages: {},
    runs: 0,
    differing: 0,
    stuckOrFailed: 0,
    leftoverProcesses: 0,
    extraFiles: 0,
  };
  await (await temper.start(recipe, { id: 'undisturbed' })).result();
  const [undisturbed, { others }] = [await essenceOf(store, 'undisturbed'), await fileCounts(store, 'undisturbed')];

  for (let left = wanted; left > 0; left = wanted - sum(Object.values(tally.faults))) {
    const run = `${kind}-${++tally.runs}`;
    await temper.start(recipe, { id: run });
    const setting = { fleet, store, run, random: new Random(seed, run), disks, s3 };
    const ending = await disturb(setting, tally, Math.min(left, MAX_FAULTS_PER_RUN));
    const same = ending === 'completed' && isDeepStrictEqual(await essenceOf(store, run), undisturbed);
    console.error(`${run}: ${ending}${same ? ', the same' : ''}`);
    if (ending !== 'completed') tally.stuckOrFailed += 1;
    else if (!same) tally.differing += 1;
    if (ending === 'stuck') break;
  }
  await temper.close();
  tally.leftoverProcesses = (await fleet.stop()).length;
  await collectGarbage(store);
  for (let run = 1; run <= tally.runs; run++) {
    tally.extraFiles += Math.max(0, (await fileCounts(store, `${kind}-${run}`)).others - others);
  }
  await s3?.stop();
  if (tally.stuckOrFailed + tally.differing > 0) console.error(`The workers' log is in ${folder}`);
  else await rm(folder, { recursive: true });
  return tally;
}

const [kind, wanted, seed] = process.argv.slice(2);
console.log(JSON.stringify(await campaign(kind!, Number(wanted), Number(seed))));
process.exit();
