import { setMaxListeners } from 'node:events';

/**
 * Like `Promise.all` on the promises that `start` returns, with two additions. `onResult` is called in the promises'
 * order, whichever settles first. And the first failure aborts the others, through the signal that `start` is given,
 * and is thrown only once they have all ended.
 */
export async function allInOrder<Result>(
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
