/**
 * Workers leave a marker in their store that names their Temporal server. From it, a client can tell whether its
 * default store is the one that those workers read, and so whether uploading files there will reach them.
 */
import { retryOnOutage } from './retry.ts';
import type { Store } from './store.ts';

// The marker names only the port, since a client and a worker may know the host by different names.
const markerOf = (address: string): string => `servers/${/:(\d+)$/.exec(address)?.[1] ?? '7233'}`;

export async function markServed(store: Store, address: string): Promise<void> {
  await retryOnOutage(() => store.putIfAbsent(markerOf(address), Buffer.from('\n')));
}

export async function isServed(store: Store, address: string): Promise<boolean> {
  return (await store.get(markerOf(address))) !== undefined;
}
