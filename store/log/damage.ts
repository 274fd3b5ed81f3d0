/** Checks that stored weights are intact. A run whose weights are damaged does not count as completed. */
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

/** Reads from the store itself, since a worker's cache may hold an intact copy of a file that the bucket has lost. */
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

/** Verifies every file of a model, as is needed before an alias moves to it. Calls `onBytes` as it reads. */
export async function requireIntact(
  store: Store,
  model: StoredModel,
  ref: string,
  onBytes?: () => void,
): Promise<void> {
  for (const blob of Object.values(model.files)) {
    const fault = await checksumFault(store, blob, onBytes);
    if (fault) throw new DamagedError(`The model ${ref} is damaged: ${store.location}/${blob.key} ${fault}.`);
  }
}

/**
 * Describes the first damaged file among a run's models, if there is one. Checksums are verified, starting with the
 * last stage, until `checksumBytes` have been read. For the remaining files, only existence and size are checked.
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

/** Shows a completed run as failed if its weights have been damaged since. */
export async function withDamageShown(store: Store, view: RunView, checksumBytes?: number): Promise<RunView> {
  const error = view.status === 'completed' ? await damagedWeights(store, view, checksumBytes) : undefined;
  return error ? { ...view, status: 'failed', close: { ...view.close!, ending: 'failed', error } } : view;
}
