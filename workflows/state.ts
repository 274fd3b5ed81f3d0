import type { Control } from '../core/controls.ts';
import type { Outline } from '../core/job.ts';
import type { LiveStatus } from '../core/live.ts';
import type { Cause } from '../core/records.ts';

/** All that the workflow knows. It is JSON, so that a long run can continue as new with it. */
export interface PipelineState extends LiveStatus {
  run: string;
  outline?: Outline;
  /** Counts attempts. With the generation, it is the epoch that fences earlier ones. */
  turn: number;
  controls: Control[];
  /** Of the stage in hand. */
  cause: Cause;
  errors: number;
  outageSeconds: number;
  /** A schedule started this workflow, and cannot start the next until it ends. */
  scheduled?: boolean;
  /** Another workflow has a copy of this state and waits for the approval, so a change here would be lost. */
  handedOver?: boolean;
  /** What the webhooks have yet to be told of the waiting promotion. */
  unannounced?: Record<string, unknown>;
}

export function newState(run: string): PipelineState {
  const live = { stage: 'plan', paused: false, notes: [], finished: [], scores: [] };
  return { run, ...live, turn: 0, controls: [], cause: 'start', errors: 0, outageSeconds: 0 };
}

export function currentStage({ outline, finished }: PipelineState): Outline['stages'][number] | undefined {
  return outline?.sameAs === undefined ? outline?.stages[finished.length] : undefined;
}

export function liveStatus({
  stage,
  paused,
  awaitingApproval,
  lastFault,
  notes,
  finished,
  scores,
}: PipelineState): LiveStatus {
  return { stage, paused, awaitingApproval, lastFault, notes, finished, scores };
}
