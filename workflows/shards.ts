/**
 * Runs a batch of a stage's sampling as shards, one activity each, across workers. This is a child workflow, so that
 * the events of its activities stay out of the run's history.
 */
import {
  ActivityCancellationType,
  CancellationScope,
  CancelledFailure,
  defineQuery,
  executeChild,
  proxyActivities,
  setHandler,
  setWorkflowOptions,
  sleep,
  workflowInfo,
} from '@temporalio/workflow';
import type { AssistActivities } from '../activities/compute.ts';
import type { Durability } from '../core/recipe/recipe.ts';
import type { Progress } from '../core/runs/progress.ts';
import type { ShardJob } from '../core/temporal/job.ts';
import { SHARD_PROGRESS } from '../core/temporal/live.ts';
import { allOrNone } from './all-or-none.ts';
import { newTries, recordFailure } from './retry-policy.ts';

export interface ShardRange {
  job: Omit<ShardJob, 'index'>;
  from: number;
  to: number;
  /** The compute workers' task queue. */
  taskQueue: string;
  durability: Durability;
}

/**
 * The most shards in one workflow; a longer range is split among children. Each shard adds 6 events to the history, and
 * Temporal suggests continuing as new at 4,096.
 */
const MAX_SHARDS = 500;
/**
 * Once the history is this long, failed shards are abandoned. The stage then asks for the missing ones in a new
 * workflow.
 */
const MAX_HISTORY_EVENTS = 20_000;
/**
 * Below a stage's priority, so that a waiting stage gets a free worker first. Temporal's default is 3, and 1 is
 * highest.
 */
const PRIORITY = { priorityKey: 4 };

async function runShard({ job, taskQueue, durability }: ShardRange, index: number): Promise<void> {
  const { shard } = proxyActivities<AssistActivities>({
    taskQueue,
    startToCloseTimeout: '7h',
    heartbeatTimeout: durability.heartbeatSeconds * 1000,
    retry: { maximumAttempts: 1 },
    cancellationType: ActivityCancellationType.WAIT_CANCELLATION_COMPLETED,
    priority: PRIORITY,
    summary: `${job.stage}, shard ${index + 1}`,
  });
  const tries = newTries(job.stage);
  for (let deaths = 0; deaths < durability.maxIdleDeaths; deaths += Number(tries.cause === 'lost')) {
    try {
      return await shard({ ...job, index });
    } catch (error) {
      if (CancellationScope.current().consideredCancelled) throw new CancelledFailure('The stage was stopped.');
      const pause = recordFailure(tries, error, durability);
      if (workflowInfo().historyLength > MAX_HISTORY_EVENTS) return;
      if (pause > 0) await sleep(pause * 1000);
    }
  }
}

/** Each shard is retried by itself, so losing a worker costs only the shard that it was running. */
export async function shards(range: ShardRange): Promise<void> {
  const { job, from, to } = range;
  const progress: Progress = { stage: job.stage, doing: 'shards', step: 0, steps: to - from };
  setHandler(defineQuery(SHARD_PROGRESS), () => progress, { description: 'How many shards are done' });
  const size = to - from > MAX_SHARDS ? MAX_SHARDS : 1;
  const run = async (first: number): Promise<void> => {
    const part = { ...range, from: first, to: Math.min(to, first + size) };
    if (size === 1) await runShard(range, first);
    else await executeChild(shards, { workflowId: `${workflowInfo().workflowId}-${first}`, args: [part] });
    progress.step! += part.to - part.from;
  };
  await allOrNone(Array.from({ length: Math.ceil((to - from) / size) }, (_, i) => () => run(from + i * size)));
}

setWorkflowOptions({ failureExceptionTypes: [TypeError, RangeError] }, shards);
