/** Work that overlaps, and ends as one. */
import { setMaxListeners } from 'node:events';

/**
 * Waits for all that `start` begins, and shows `onResult` each result in order, so that timing decides nothing. The
 * first failure aborts the rest through the signal that `start` is given, and is thrown once they have ended.
 */
export async function together<Result>(
  outer: AbortSignal,
  start: (signal: AbortSignal) => Promise<Result>[] | Promise<Promise<Result>[]>,
  onResult?: (result: Result, index: number) => void,
): Promise<Result[]> {
  outer.throwIfAborted();
  const stopper = new AbortController();
  setMaxListeners(0, stopper.signal);
  const follow = (): void => stopper.abort(outer.reason);
  outer.addEventListener('abort', follow);
  const results: Result[] = [];
  let ended: Promise<unknown>[] = [];
  try {
    const running = await start(stopper.signal);
    ended = running.map((one) => one.catch((error) => stopper.abort(error)));
    for (const one of running) {
      results.push(await one);
      onResult?.(results.at(-1)!, results.length - 1);
    }
    return results;
  } catch (error) {
    stopper.abort(error);
    await Promise.all(ended);
    throw stopper.signal.reason;
  } finally {
    outer.removeEventListener('abort', follow);
  }
}
