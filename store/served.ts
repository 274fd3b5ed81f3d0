/** Lets a client tell whether its default store is that of a server's workers, and so worth uploading to. */
import { retryOnOutage } from './retry.ts';
import type { Store } from './store.ts';

// By port alone, since a client and a worker may know the host by different names.
const markerOf = (address: string): string => `servers/${/:(\d+)$/.exec(address)?.[1] ?? '7233'}`;

export async function markServed(store: Store, address: string): Promise<void> {
  await retryOnOutage(() => store.putIfAbsent(markerOf(address), Buffer.from('\n')));
}

export async function isServed(store: Store, address: string): Promise<boolean> {
  return (await store.get(markerOf(address))) !== undefined;
}
