/** The faults that `chaos` injects. */
import { setTimeout as sleep } from 'node:timers/promises';
import type { Random } from '../../core/random.ts';
import { blobsIn } from '../../store/blobs.ts';
import { collectGarbage } from '../../store/log/gc.ts';
import { findRun } from '../../store/log/run-log.ts';
import { viewRun } from '../../store/log/run-view.ts';
import type { Store } from '../../store/store.ts';
import type { Seaweed } from '../../test/support/seaweed.ts';
import { fillDisk } from './disks.ts';
import type { Fleet } from './fleet.ts';
import { type Process, signalAll } from './processes.ts';

export const HEARTBEAT_SECONDS = 4;

/** What a fault can act on. */
export interface Scene {
  fleet: Fleet;
  store: Store;
  run: string;
  random: Random;
  stage: Process;
  /** The disks that the run writes to. */
  disks: string[];
  s3?: Seaweed;
}

export interface Fault {
  name: string;
  weight: number;
  needsS3?: boolean;
  /** Injects the fault. Returns false if its target does not exist at the moment. */
  strike(scene: Scene): Promise<unknown> | unknown;
}

async function freeze({ stage, random }: Scene): Promise<void> {
  signalAll([stage.parent, stage.pid], 'SIGSTOP');
  await sleep((HEARTBEAT_SECONDS + random.integer(1, 3)) * 1000);
  signalAll([stage.parent, stage.pid], 'SIGCONT');
}

/** Damages a file that the running stage would resume from, then kills the stage to make it resume. */
async function corrupt({ store, run, random, stage }: Scene): Promise<boolean> {
  if (!(await findRun(store, run))) return false;
  signalAll([stage.pid], 'SIGSTOP');
  try {
    const state = (await viewRun(store, run)).stages.find(({ status }) => status === 'started')?.state;
    const newest = state?.checkpoints.at(-1);
    const kinds = [newest, newest, state?.checkpoints, state?.steps, state?.parts, state?.snapshots].map(blobsIn);
    const held = kinds.filter((blobs) => blobs.length > 0);
    if (held.length === 0) return false;
    const { key } = random.pick(random.pick(held));
    const body = Buffer.from((await store.get(key)) ?? []);
    const at = random.integer(0, Math.max(0, body.length - 1));
    const flipped = body.map((byte, i) => (i === at ? byte ^ 1 : byte));
    const damaged = random.pick([undefined, body.subarray(0, at), flipped]);
    await store.delete(key);
    if (damaged) await store.putIfAbsent(key, damaged);
    signalAll([stage.pid], 'SIGKILL');
    return true;
  } finally {
    signalAll([stage.pid], 'SIGCONT');
  }
}

function killControl({ fleet }: Scene): boolean {
  const pid = fleet.controlWorker();
  if (pid !== undefined) signalAll([pid], 'SIGKILL');
  return pid !== undefined;
}

export const faults: Fault[] = [
  { name: 'stage process, SIGKILL', weight: 5, strike: ({ stage }) => signalAll([stage.pid], 'SIGKILL') },
  { name: 'stage process, SIGTERM', weight: 2, strike: ({ stage }) => signalAll([stage.pid], 'SIGTERM') },
  { name: 'its worker, SIGKILL', weight: 3, strike: ({ stage }) => signalAll([stage.parent], 'SIGKILL') },
  { name: 'its worker, SIGTERM', weight: 3, strike: ({ stage }) => signalAll([stage.parent], 'SIGTERM') },
  { name: 'both frozen, then thawed', weight: 2, strike: freeze },
  { name: 'control worker, SIGKILL', weight: 2, strike: killControl },
  { name: 'Temporal server, SIGKILL', weight: 2, strike: (s) => s.fleet.restartServer(s.random.integer(0, 5000)) },
  { name: 'S3 server, SIGKILL', weight: 1, needsS3: true, strike: ({ s3 }) => s3!.restart() },
  { name: 'disk full', weight: 2, strike: (s) => fillDisk(s.random.pick(s.disks), s.random.integer(1000, 7000)) },
  { name: 'file damaged or deleted', weight: 4, strike: corrupt },
];

/** Garbage collection is not a fault, but it must be safe at any moment of a run. */
export const collectDuringRun = ({ store }: Scene): Promise<unknown> => collectGarbage(store);
