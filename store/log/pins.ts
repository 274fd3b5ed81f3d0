import type { BlobRef } from '../../core/runs/blob.ts';
import type { LogState, StageAddress, StageRecord } from '../../core/runs/records.ts';
import { parseBlobKey, stagePrefix } from '../keys.ts';
import type { Store } from '../store.ts';
import { seal } from './commit-log.ts';
import { readLogState, stageLog } from './log-state.ts';

/** Appends what `decide` makes of the stage's state. Pins and retires race for a number, and the first wins. */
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

/** Keeps a stage's result for a holder (`run:ID` or `alias:NAME`). False if it has none, or was retired first. */
export async function pinStage(store: Store, address: StageAddress, holder: string): Promise<boolean> {
  const available = (state: LogState): boolean => state.outcome !== undefined && !state.retired;
  const before = await appendToStage(store, address, (state) =>
    available(state) && !state.pins.includes(holder) ? { type: 'pin', holder } : undefined,
  );
  return available(before);
}

/** Pins every stage that owns one of the blobs: a model's tokenizer and base come from earlier stages. */
export async function pinBlobs(store: Store, blobs: readonly BlobRef[], holder: string): Promise<boolean> {
  const owners = new Map(blobs.map(({ key }) => parseBlobKey(key)!).map((owner) => [stagePrefix(owner), owner]));
  for (const owner of owners.values()) if (!(await pinStage(store, owner, holder))) return false;
  return true;
}
