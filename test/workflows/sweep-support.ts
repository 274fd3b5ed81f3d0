import { setTimeout as sleep } from 'node:timers/promises';
import { Context } from '@temporalio/activity';
import { NativeConnection, Worker } from '@temporalio/worker';
import { controlActivities } from '../../activities/control.ts';
import { classified } from '../../activities/failures.ts';
import { connect } from '../../client/index.ts';
import { computeQueue, TASK_QUEUE } from '../../core/temporal/job.ts';
import { withScratch } from '../../infra/scratch.ts';
import { startLocalServer } from '../../infra/temporal/local-server.ts';
import { openRun } from '../../planning/open-run.ts';
import { workflowBundle } from '../../workers/bundle.ts';
import { installRuntime } from '../../workers/monitoring.ts';
import { attempt } from '../support/pipeline.ts';

/**
 * A real server, workflows and stages, but the runs' plans and stages do their work in this process, since dozens of
 * forks would take most of a minute. Many stages may be in hand at once, as on a fleet. A stage waits while
 * `script.holds(job)`, and `script.before(job)` may throw in its place.
 */
export async function quickCluster(store, serverSettings) {
  installRuntime({ logLevel: 'silent' });
  const server = await startLocalServer({ settings: serverSettings });
  const connection = await NativeConnection.connect({ address: server.address });
  const settings = { store: store.location, plugins: [], allow: [], recipes: [], webhooks: [], noticeSeconds: 1 };
  const script = { holds: () => false, before: () => {} };
  let engine = Promise.resolve();

  async function stage(job) {
    const context = Context.current();
    const beating = setInterval(() => context.heartbeat(), 50);
    try {
      while (script.holds(job)) await Promise.race([sleep(20), context.cancelled]);
      script.before(job);
      const done = engine.then(() => attempt(store, job));
      engine = done.catch(() => {});
      return await done;
    } catch (error) {
      throw classified(error);
    } finally {
      clearInterval(beating);
    }
  }
  const plan = (job) => withScratch((scratch) => openRun(job, { ...settings, store, scratch, alone: true }));
  const shared = { connection, maxHeartbeatThrottleInterval: '100ms' };
  const workers = await Promise.all([
    Worker.create({
      ...shared,
      taskQueue: TASK_QUEUE,
      workflowBundle: await workflowBundle(),
      activities: { ...controlActivities({ store, settings, webhooks: {} }), plan },
    }),
    Worker.create({
      ...shared,
      taskQueue: computeQueue(TASK_QUEUE),
      activities: { import: stage, curate: stage, distill: stage, evaluate: stage },
    }),
  ]);
  const ended = Promise.all(workers.map((worker) => worker.run()));
  const temper = await connect({ address: server.address, private: true, store: store.location });
  async function stop() {
    for (const worker of workers) worker.shutdown();
    await ended;
    await Promise.all([temper.close(), connection.close()]);
    await server.stop();
  }
  return { temper, address: server.address, script, stop };
}
