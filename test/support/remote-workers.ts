/** Spreads a stage over shards as the workflow does, but in this process. */

import { RemoteWorker } from '../../attempts/remote-worker.ts';
import { withScratch } from '../../infra/scratch.ts';
import { attempt, plan } from './pipeline.ts';

/** Calls `work` with a new RemoteWorker, as on a machine that has just started. */
export function asRemoteWorker(
  store,
  job,
  work,
  { plugins = [], endpoints, signal = new AbortController().signal } = {},
) {
  return withScratch(async (scratch) => {
    const worker = await RemoteWorker.open(job, {
      store,
      scratch,
      plugins,
      endpoints,
      signal,
      onProgress: () => {},
    });
    return work(worker).finally(() => worker.close());
  });
}

/** The last shard first, to show that their order does not matter. */
export const runShards = (store, job, { round, count }, options) =>
  asRemoteWorker(
    store,
    job,
    async (worker) => {
      for (let index = count - 1; index >= 0; index--) await worker.shard({ ...job, round, index });
    },
    options,
  );

/** Returns how many shards each round of each stage had. `onShards` stands in for running them. */
export async function runSpread(store, recipe, { onShards = runShards, ...options } = {}) {
  const { generation, stages } = await plan(store, { recipe }, options);
  const rounds = {};
  let turn = 0;
  for (const { name } of stages) {
    for (;;) {
      const job = { run: options.id ?? 'tiny', stage: name, epoch: [generation, ++turn] };
      const end = await attempt(store, { ...job, cause: 'planned', spread: true }, options);
      if (end.kind === 'done') break;
      rounds[name] = [...(rounds[name] ?? []), end.count];
      await onShards(store, job, end, options);
    }
  }
  return rounds;
}
