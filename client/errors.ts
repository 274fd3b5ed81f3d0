import { ApplicationFailure, CancelledFailure, type WorkflowFailedError } from '@temporalio/client';
import { FAILURES } from '../core/runs/failures.ts';

/** A run that did not complete. */
export class RunFailedError extends Error {
  override name = 'RunFailedError';
  readonly run: string;
  /** `Cancelled`, or a failure type such as `BadInput` or `OutOfMemory`. */
  readonly type: string;

  constructor(run: string, { cause }: WorkflowFailedError) {
    const cancelled = cause instanceof CancelledFailure;
    super(cancelled ? `The run ${run} was cancelled.` : (cause?.message ?? `The run ${run} failed.`), { cause });
    this.run = run;
    this.type = cancelled ? 'Cancelled' : (cause instanceof ApplicationFailure && cause.type) || FAILURES.fatal;
  }

  get isBadInput(): boolean {
    return this.type === FAILURES.badInput || this.type === FAILURES.changedRun;
  }
}
