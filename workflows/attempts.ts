import {
  ApplicationFailure,
  allHandlersFinished,
  CancellationScope,
  CancelledFailure,
  condition,
  continueAsNew,
  sleep,
  workflowInfo,
} from '@temporalio/workflow';
import { INPUT_FORMAT } from '../core/temporal/workflow-input.ts';
import { type Running, stopAttempts } from './controls.ts';
import { showDetails } from './details.ts';
import type { PipelineState } from './state.ts';
import { account, fatal, type Limits, reasonOf, type Tries } from './tries.ts';

const MOST_PLAN_ATTEMPTS = 10;

/** The other stages in hand commit and stop first, and start nothing more. */
async function startNewHistory(state: PipelineState, running: Running): Promise<never> {
  running.isLeaving = true;
  await stopAttempts(running);
  await condition(allHandlersFinished);
  return continueAsNew({ format: INPUT_FORMAT, carried: state });
}

/** A stage counts its own deaths in its log, but the plan has none yet. */
function refuseDyingPlan(state: PipelineState, tries: Tries, error: unknown): void {
  const reason = reasonOf(error);
  if (state.outline || tries.cause !== 'lost' || state.turn < MOST_PLAN_ATTEMPTS) return;
  if (!(reason instanceof ApplicationFailure)) return;
  throw fatal(`The plan keeps dying. Check the plug-ins and the worker's memory. ${reason.message}`, reason);
}

/** Tries until the work is done, the run is cancelled, or a failure is final. */
export async function persist<T>(
  state: PipelineState,
  running: Running,
  tries: Tries,
  limits: Limits,
  attempt: () => Promise<T>,
): Promise<T> {
  for (;;) {
    await condition(() => !state.paused && !running.isLeaving);
    if (running.isLeaving) continue;
    if (state.outline && workflowInfo().continueAsNewSuggested) await startNewHistory(state, running);
    if (state.paused) continue;
    state.turn += 1;
    showDetails(state);
    let pause: number;
    try {
      running.scopes.set(tries.stage, new CancellationScope());
      const value = await running.scopes.get(tries.stage)!.run(attempt);
      Object.assign(tries, { outageSeconds: 0, lastFault: undefined });
      return value;
    } catch (error) {
      if (CancellationScope.current().consideredCancelled) throw new CancelledFailure('The run was cancelled.');
      pause = account(tries, error, limits);
      refuseDyingPlan(state, tries, error);
    } finally {
      running.scopes.delete(tries.stage);
    }
    showDetails(state);
    if (pause > 0) await sleep(pause * 1000);
  }
}
