import { setTimeout as sleep } from 'node:timers/promises';
import { StoreUnavailableError } from '../core/errors.ts';

const PAUSES_MS = [20, 200, 1000, 3000];

/** Rides out a short outage. A longer one goes up to the workflow, which waits without holding a worker. */
export async function patiently<T>(work: () => Promise<T>): Promise<T> {
  for (const pause of PAUSES_MS) {
    try {
      return await work();
    } catch (error) {
      if (!(error instanceof StoreUnavailableError)) throw error;
      await sleep(pause);
    }
  }
  return work();
}
