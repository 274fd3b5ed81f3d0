/**
 * Temporal's own retries count a preemption like an error, so each attempt is an activity of its own, tried once, and
 * this loop decides what its failure means.
 */
import {
  ActivityFailure,
  ApplicationFailure,
  allHandlersFinished,
  CancellationScope,
  CancelledFailure,
  condition,
  continueAsNew,
  sleep,
  TimeoutFailure,
  workflowInfo,
} from '@temporalio/workflow';
import { FAILURES } from '../core/failures.ts';
import { formatDuration } from '../core/progress.ts';
import type { Durability } from '../core/recipe.ts';
import type { Cause } from '../core/records.ts';
import { INPUT_FORMAT } from '../core/workflow-input.ts';
import type { Running } from './controls.ts';
import { showDetails } from './details.ts';
import type { PipelineState } from './state.ts';

export type Limits = Pick<Durability, 'maxErrors' | 'outageSeconds'>;

const CAUSES: Record<string, Cause> = {
  [FAILURES.planned]: 'planned',
  [FAILURES.preempted]: 'preempted',
  [FAILURES.lost]: 'lost',
  [FAILURES.outage]: 'outage',
};
const FINAL: string[] = [
  FAILURES.badInput,
  FAILURES.changedRun,
  FAILURES.outOfMemory,
  FAILURES.superseded,
  FAILURES.fatal,
];
const MOST_PLAN_ATTEMPTS = 10;
const LONGEST_OUTAGE_PAUSE_SECONDS = 60;

function fatal(message: string, cause: ApplicationFailure): ApplicationFailure {
  return ApplicationFailure.create({
    message,
    type: cause.type ?? FAILURES.error,
    details: cause.details ?? undefined,
    nonRetryable: true,
    cause,
  });
}

/** Notes why an attempt ended, and returns the seconds to wait before the next. Throws if there is to be none. */
function account(state: PipelineState, error: unknown, limits: Limits): number {
  const reason = error instanceof ActivityFailure ? error.cause : error;
  if (reason instanceof CancelledFailure || reason instanceof TimeoutFailure) {
    state.cause = reason instanceof CancelledFailure ? 'planned' : 'lost';
    if (state.cause === 'lost') state.lastFault = `the worker that ran ${state.stage} fell silent`;
    return 0;
  }
  if (!(reason instanceof ApplicationFailure)) throw error;
  if (FINAL.includes(reason.type ?? '')) throw fatal(reason.message, reason);
  state.cause = CAUSES[reason.type ?? ''] ?? 'error';
  if (state.cause !== 'planned') state.lastFault = reason.message;
  if (state.cause === 'outage') {
    if (state.outageSeconds >= limits.outageSeconds) {
      throw fatal(
        `Gave up after waiting ${formatDuration(state.outageSeconds)} for the store. ${reason.message}`,
        reason,
      );
    }
    const pause = Math.min(LONGEST_OUTAGE_PAUSE_SECONDS, 1 + state.outageSeconds / 4);
    state.outageSeconds += pause;
    return pause;
  }
  state.outageSeconds = 0;
  // A stage counts its own deaths in its log, but the plan has none yet.
  if (state.cause === 'lost' && !state.outline && state.turn >= MOST_PLAN_ATTEMPTS) {
    throw fatal(`The plan keeps dying. Check the plug-ins and the worker's memory. ${reason.message}`, reason);
  }
  if (state.cause !== 'error') return 0;
  if (++state.errors < limits.maxErrors) return 2 ** Math.min(state.errors - 1, 6);
  const times = state.errors === 1 ? '' : ` ${state.errors} times`;
  throw fatal(`The stage ${state.stage} failed${times}: ${reason.message}`, reason);
}

/** Tries until the work is done, the run is cancelled, or a failure is final. */
export async function persist<T>(
  state: PipelineState,
  running: Running,
  limits: Limits,
  attempt: () => Promise<T>,
): Promise<T> {
  for (;;) {
    await condition(() => !state.paused);
    if (state.outline && workflowInfo().continueAsNewSuggested) {
      await condition(allHandlersFinished);
      await continueAsNew({ format: INPUT_FORMAT, carried: state });
    }
    if (state.paused) continue;
    state.turn += 1;
    showDetails(state);
    let pause: number;
    try {
      running.scope = new CancellationScope();
      const value = await running.scope.run(attempt);
      Object.assign(state, { cause: 'start', errors: 0, outageSeconds: 0, lastFault: undefined });
      return value;
    } catch (error) {
      if (CancellationScope.current().consideredCancelled) throw new CancelledFailure('The run was cancelled.');
      pause = account(state, error, limits);
    } finally {
      running.scope = undefined;
    }
    showDetails(state);
    if (pause > 0) await sleep(pause * 1000);
  }
}
