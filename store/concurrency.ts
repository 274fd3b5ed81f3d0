import pLimit from 'p-limit';

const DEFAULT_CONCURRENCY = 32;

/**
 * Maps items to store requests, with a limit on how many are in flight, and returns the results in order.
 * After a failure, the requests that have not started are dropped.
 */
export function mapConcurrently<T, R>(
  items: readonly T[],
  request: (item: T, index: number) => Promise<R>,
  concurrency = DEFAULT_CONCURRENCY,
): Promise<R[]> {
  const limit = pLimit(concurrency);
  return limit.map(items, request).finally(() => limit.clearQueue());
}
