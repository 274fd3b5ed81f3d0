/** The shards of one round of a stage. They have workflows of their own, so that the run's history does not grow. */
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
import { account, newTries } from './tries.ts';

export interface ShardRange {
  job: Omit<ShardJob, 'index'>;
  from: number;
  to: number;
  /** Of the compute workers. */
  taskQueue: string;
  durability: Durability;
}

/** Each adds 6 events to a history, and Temporal suggests a new one at 4,096. A longer range is split. */
const MOST_SHARDS = 500;
/** Past it no shard is tried again here: the stage orders what it still lacks in a new round. */
const MOST_EVENTS = 20_000;
/** A stage that waits for a worker goes before them. Temporal's default is 3, and 1 is first. */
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
      const pause = account(tries, error, durability);
      if (workflowInfo().historyLength > MOST_EVENTS) return;
      if (pause > 0) await sleep(pause * 1000);
    }
  }
}

/** A shard that is lost is tried again alone. */
export async function shards(range: ShardRange): Promise<void> {
  const { job, from, to } = range;
  const progress: Progress = { stage: job.stage, doing: 'shards', step: 0, steps: to - from };
  setHandler(defineQuery(SHARD_PROGRESS), () => progress, { description: 'How many shards are done' });
  const size = to - from > MOST_SHARDS ? MOST_SHARDS : 1;
  const run = async (first: number): Promise<void> => {
    const part = { ...range, from: first, to: Math.min(to, first + size) };
    if (size === 1) await runShard(range, first);
    else await executeChild(shards, { workflowId: `${workflowInfo().workflowId}-${first}`, args: [part] });
    progress.step! += part.to - part.from;
  };
  await allOrNone(Array.from({ length: Math.ceil((to - from) / size) }, (_, i) => () => run(from + i * size)));
}

setWorkflowOptions({ failureExceptionTypes: [TypeError, RangeError] }, shards);
