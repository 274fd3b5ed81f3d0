import { InputError } from '../../core/errors.ts';
import type { StageAddress } from '../../core/runs/records.ts';
import { endpointsPrefix } from '../../infra/endpoints/ledger.ts';
import { mailboxPrefix, parseBlobKey, reportPrefix, runPrefix, stagePrefix, unescapeName } from '../keys.ts';
import type { Store } from '../store.ts';
import { applyRecord, emptyState, stageLog } from './log-state.ts';
import { appendToStage } from './pins.ts';
import { findRun, type RunState, requireRun, runIds, runLog } from './run-log.ts';

interface Garbage {
  size: number;
  remove(): Promise<void>;
}

export interface Collected {
  files: number;
  bytes: number;
  /** Stages left alone because a record of their log is damaged. */
  skipped: string[];
}

async function filesUnder(store: Store, prefix: string): Promise<(Garbage & { key: string })[]> {
  const whole = (await store.list(prefix)).map(({ key, size }) => ({ key, size, remove: () => store.delete(key) }));
  const begun = (await store.unfinished(prefix)).map(({ key, discard }) => ({ key, size: 0, remove: discard }));
  return [...whole, ...begun];
}

/** A record's writer tries again if its unfinished write is discarded, so these are always safe to remove. */
async function unfinishedRecords(store: Store, prefix: string): Promise<Garbage[]> {
  return (await store.unfinished(prefix)).map(({ discard }) => ({ size: 0, remove: discard }));
}

/** Lists first and reads the log second, so that every listed blob is judged by a log at least as new. */
async function stageGarbage(store: Store, address: StageAddress): Promise<Garbage[] | undefined> {
  const files = await filesUnder(store, `${stagePrefix(address)}blobs/`);
  const mailbox = await filesUnder(store, mailboxPrefix(address));
  const log = stageLog(store, address);
  const length = await log.length();
  const records = await log.readRange(1, length);
  if (records.length < length) return undefined;
  const state = records.reduce(applyRecord, emptyState());
  const retained = new Set(records.flatMap((record) => record.adds ?? []));
  for (const key of records.flatMap((record) => record.drops ?? [])) retained.delete(key);
  const hasEnded = (key: string): boolean =>
    state.outcome !== undefined || (parseBlobKey(key)?.claim ?? Infinity) < (state.claim?.number ?? 0);
  const dead = files.filter(({ key }) => state.retired || (!retained.has(key) && hasEnded(key)));
  if (state.outcome || state.retired) dead.push(...mailbox);
  return [...dead, ...(await unfinishedRecords(store, `${stagePrefix(address)}log/`))];
}

/** Reports are filed by generation, and one that has ended outdates those before it. */
async function reportGarbage(store: Store, run: RunState): Promise<Garbage[]> {
  if (!run.close && !run.removed) return [];
  const prefix = reportPrefix(run.id);
  const isOutdated = (key: string): boolean => Number.parseInt(key.slice(prefix.length), 10) < run.generation;
  return (await filesUnder(store, prefix)).filter(({ key }) => run.removed || isOutdated(key));
}

/** A removed run's stage is retired once no alias and no remaining run has pinned it. */
async function retireUnlessPinned(store: Store, address: StageAddress): Promise<void> {
  await appendToStage(store, address, async (state) => {
    if (state.retired) return undefined;
    for (const holder of state.pins) {
      if (!holder.startsWith('run:') || !(await findRun(store, holder.slice('run:'.length)))?.removed) return undefined;
    }
    return { type: 'retire' };
  });
}

/** Deletes only what the logs prove dead for ever, so it is safe beside live runs. Age is never a reason. */
export async function collectGarbage(store: Store, { dryRun = false } = {}): Promise<Collected> {
  const collected: Collected = { files: 0, bytes: 0, skipped: [] };
  const free = async (garbage: Garbage[]): Promise<void> => {
    for (const item of garbage) {
      if (!dryRun) await item.remove();
      collected.files += 1;
      collected.bytes += item.size;
    }
  };
  for (const id of await runIds(store)) {
    const run = await findRun(store, id);
    if (run) await free(await reportGarbage(store, run));
    await free(await unfinishedRecords(store, `${runPrefix(id)}log/`));
    await free(await (run?.removed ? filesUnder : unfinishedRecords)(store, endpointsPrefix(id)));
    for (const stage of (await store.folders(`${runPrefix(id)}stages/`)).map(unescapeName)) {
      if (run?.removed && !dryRun) await retireUnlessPinned(store, { run: id, stage });
      const garbage = await stageGarbage(store, { run: id, stage });
      if (garbage) await free(garbage);
      else collected.skipped.push(`${id}/${stage}`);
    }
  }
  for (const prefix of ['cache/', 'aliases/', 'schedules/']) await free(await unfinishedRecords(store, prefix));
  return collected;
}

async function requireRemovable(store: Store, id: string, force: boolean): Promise<void> {
  const { close } = await requireRun(store, id);
  if (force || (close && close.ending !== 'waiting')) return;
  throw new InputError(`The run ${id} has not ended. Cancel it first, or pass --force if nothing is running it.`);
}

/** Marks a run as removed, for gc to free. Its id cannot be used again. */
export async function removeRun(store: Store, id: string, { force = false } = {}): Promise<void> {
  await runLog(store, id).append(async () => {
    await requireRemovable(store, id, force);
    return { type: 'remove' };
  });
}

/** A removal cannot be undone, so one id that is refused stops them all. */
export async function removeRuns(store: Store, ids: readonly string[], { force = false } = {}): Promise<void> {
  const refusals: string[] = [];
  for (const id of new Set(ids)) {
    await requireRemovable(store, id, force).catch((error) => {
      if (!(error instanceof InputError)) throw error;
      refusals.push(error.message);
    });
  }
  if (refusals.length > 0) throw new InputError([...refusals, 'Nothing was removed.'].join('\n'));
  for (const id of new Set(ids)) await removeRun(store, id, { force });
}
