/** Whether stored weights are still whole. A run whose weights are not does not count as completed. */
import { createHash } from 'node:crypto';
import { posix } from 'node:path';
import { DamagedError } from '../../core/errors.ts';
import type { BlobRef } from '../../core/runs/blob.ts';
import type { StoredModel } from '../../core/runs/stored-model.ts';
import { blobsIn } from '../blobs.ts';
import type { Store } from '../store.ts';
import type { RunView } from './run-view.ts';

/** Reading this much takes a second or two from a disk. */
const QUICK_CHECKSUM_BYTES = 2 ** 30;

/** Reads the store's own copy. A worker's cache of a bucket may hold a sound copy of what the bucket has lost. */
async function checksumFault(
  store: Store,
  { key, sha256 }: BlobRef,
  onBytes?: () => void,
): Promise<string | undefined> {
  const stream = await store.read(key);
  if (!stream) return 'is missing';
  const hash = createHash('sha256');
  for await (const chunk of stream) {
    hash.update(chunk);
    onBytes?.();
  }
  return hash.digest('hex') === sha256 ? undefined : 'does not match its checksum';
}

async function sizeFault(store: Store, { key, size }: BlobRef): Promise<string | undefined> {
  const found = (await store.list(`${posix.dirname(key)}/`)).find((file) => file.key === key);
  if (!found) return 'is missing';
  return found.size === size ? undefined : 'has the wrong size';
}

/** Call it before an alias moves. It reads every byte, and calls `onBytes` as it goes. */
export async function requireWhole(store: Store, model: StoredModel, ref: string, onBytes?: () => void): Promise<void> {
  for (const blob of Object.values(model.files)) {
    const fault = await checksumFault(store, blob, onBytes);
    if (fault) throw new DamagedError(`The model ${ref} is damaged: ${store.location}/${blob.key} ${fault}.`);
  }
}

/**
 * Says what is wrong with the models that a run has made, if anything. Files are compared with their checksums, the
 * last stage's first, until `checksumBytes` have been read in all. The others need only be there, at their size.
 */
export async function damagedWeights(
  store: Store,
  { stages }: RunView,
  checksumBytes = QUICK_CHECKSUM_BYTES,
): Promise<string | undefined> {
  const checked = new Set<string>();
  let left = checksumBytes;
  for (const { name, state } of stages.toReversed()) {
    for (const blob of blobsIn(state.outcome?.output.model).filter(({ key }) => !checked.has(key))) {
      checked.add(blob.key);
      const isRead = blob.size <= left;
      if (isRead) left -= blob.size;
      const fault = await (isRead ? checksumFault(store, blob) : sizeFault(store, blob));
      if (!fault) continue;
      return (
        `The model of the stage ${name} is damaged: ${store.location}/${blob.key} ${fault}. Restore that file, or run ` +
        'the recipe with a new --id, which makes the stage again and takes the others from the cache.'
      );
    }
  }
  return undefined;
}

/** The run as it stands now: failed, if it completed and its weights have been damaged since. */
export async function withDamageShown(store: Store, view: RunView, checksumBytes?: number): Promise<RunView> {
  const error = view.status === 'completed' ? await damagedWeights(store, view, checksumBytes) : undefined;
  return error ? { ...view, status: 'failed', close: { ...view.close!, ending: 'failed', error } } : view;
}
