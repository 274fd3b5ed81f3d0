/** The workflow's part in spreading a stage, in this process. */

import { RemoteWorker } from '../../attempts/remote-worker.ts';
import { withScratch } from '../../infra/scratch.ts';
import { attempt, plan } from './pipeline.ts';

/** `work` with an assistant of its own, as on a worker that has just come up. */
export function assisting(store, job, work, { plugins = [], endpoints, signal = new AbortController().signal } = {}) {
  return withScratch(async (scratch) => {
    const assistant = await RemoteWorker.open(job, {
      store,
      scratch,
      plugins,
      endpoints,
      signal,
      onProgress: () => {},
    });
    return work(assistant).finally(() => assistant.close());
  });
}

/** The last shard first, to show that their order does not matter. */
export const runShards = (store, job, { round, count }, options) =>
  assisting(
    store,
    job,
    async (assistant) => {
      for (let index = count - 1; index >= 0; index--) await assistant.shard({ ...job, round, index });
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
