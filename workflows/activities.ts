/** How each activity is scheduled. */
import { ActivityCancellationType, log, proxyActivities, workflowInfo } from '@temporalio/workflow';
import type { ComputeActivities } from '../activities/compute.ts';
import type { ControlActivities } from '../activities/control.ts';
import { FAILURES } from '../core/failures.ts';
import { computeQueue, type EventName, type Outline, type PlanJob, type StageEnd } from '../core/job.ts';
import type { Ending, RunResult } from '../core/result.ts';
import type { PipelineState } from './state.ts';

const PLAN_HEARTBEAT_SECONDS = 15;

/** A stage process restarts itself after six hours, and a lost worker is found by its heartbeat. */
const oneAttempt = {
  startToCloseTimeout: '7h',
  retry: { maximumAttempts: 1 },
  cancellationType: ActivityCancellationType.WAIT_CANCELLATION_COMPLETED,
} as const;

export function attemptPlan(job: PlanJob): Promise<Outline> {
  const options = {
    ...oneAttempt,
    heartbeatTimeout: PLAN_HEARTBEAT_SECONDS * 1000,
    summary: 'Check the recipe and pin its inputs',
  };
  return proxyActivities<ControlActivities>(options).plan(job);
}

export function attemptStage(
  state: PipelineState,
  { name, kind, taskQueue }: Outline['stages'][number],
): Promise<StageEnd> {
  const { run, turn, cause, controls, outline } = state;
  const activities = proxyActivities<ComputeActivities>({
    ...oneAttempt,
    taskQueue: computeQueue(taskQueue ?? workflowInfo().taskQueue),
    heartbeatTimeout: outline!.durability.heartbeatSeconds * 1000,
    summary: cause === 'start' ? name : `${name}, resumed (${cause})`,
  });
  const own = controls.filter((control) => control.stage === name);
  return activities[kind as keyof ComputeActivities]({
    run,
    stage: name,
    epoch: [outline!.generation, turn],
    cause,
    controls: own,
  });
}

export function report({ run, outline }: PipelineState, ending: Ending, error?: string): Promise<RunResult> {
  const activities = proxyActivities<ControlActivities>({
    startToCloseTimeout: '10m',
    heartbeatTimeout: outline!.durability.heartbeatSeconds * 1000,
    // A run that the store's outage has failed should not wait as long again to say so.
    scheduleToCloseTimeout: ending === 'failed' ? '1m' : Math.max(600, outline!.durability.outageSeconds) * 1000,
    retry: { maximumInterval: '15s', nonRetryableErrorTypes: [FAILURES.badInput, FAILURES.fatal] },
    summary: 'Write the report',
  });
  return activities.report({ run, generation: outline!.generation, ending, error });
}

/** A webhook that stays down for about five minutes is given up on. It never fails the run. */
export async function notify(
  { run, outline, stage }: PipelineState,
  event: EventName,
  facts: Record<string, unknown>,
  webhooks = outline?.notify ?? [],
): Promise<void> {
  const occasion =
    event === 'failed' ? [outline?.generation ?? workflowInfo().runId] : event === 'completed' ? [] : [stage];
  const key = [run, event, ...occasion].map((part) => encodeURIComponent(String(part))).join('/');
  const deliveries = webhooks.map((webhook) => {
    const options = { startToCloseTimeout: '30s', retry: { maximumAttempts: 10, maximumInterval: '1m' } } as const;
    return proxyActivities<ControlActivities>({ ...options, summary: `Tell ${webhook}: ${event}` })
      .notify({ webhook, key, event: { event, run, recipe: outline?.name, ...facts } })
      .catch(() => log.warn('A webhook could not be told of an event', { webhook, event }));
  });
  await Promise.all(deliveries);
}
