/** Pins keep gc from deleting a stage's files while another run or an alias uses them. */
import type { BlobRef } from '../../core/runs/blob.ts';
import type { LogState, StageAddress, StageRecord } from '../../core/runs/records.ts';
import { parseBlobKey, stagePrefix } from '../keys.ts';
import type { Store } from '../store.ts';
import { seal } from './commit-log.ts';
import { readLogState, stageLog } from './log-state.ts';

/**
 * Appends the record that `decide` returns for the stage's state, and returns the state before it. A concurrent pin and
 * retirement compete for the same record number, so the loser decides again and sees the winner.
 */
export async function appendToStage(
  store: Store,
  address: StageAddress,
  decide: (state: LogState) => StageRecord | undefined | Promise<StageRecord | undefined>,
): Promise<LogState> {
  const log = stageLog(store, address);
  for (;;) {
    const { state, length } = await readLogState(log);
    const record = await decide(state);
    if (record === undefined || (await log.put(length + 1, seal(record)))) return state;
  }
}

/** Pins a stage's result for a holder (`run:ID` or `alias:NAME`). False if the stage has no result or is retired. */
export async function pinStage(store: Store, address: StageAddress, holder: string): Promise<boolean> {
  const available = (state: LogState): boolean => state.outcome !== undefined && !state.retired;
  const before = await appendToStage(store, address, (state) =>
    available(state) && !state.pins.includes(holder) ? { type: 'pin', holder } : undefined,
  );
  return available(before);
}

/** Pins every stage that wrote one of the blobs. A model's tokenizer and base weights may come from earlier stages. */
export async function pinBlobs(store: Store, blobs: readonly BlobRef[], holder: string): Promise<boolean> {
  const owners = new Map(blobs.map(({ key }) => parseBlobKey(key)!).map((owner) => [stagePrefix(owner), owner]));
  for (const owner of owners.values()) if (!(await pinStage(store, owner, holder))) return false;
  return true;
}
