/** What passes between the workflow and its activities. Saved histories hold these, so only add optional fields. */
import type { Control } from './controls.ts';
import type { Durability } from './recipe.ts';
import type { Cause, Epoch } from './records.ts';
import type { Ending, Evaluation, StageResult } from './result.ts';
import type { PipelineInput } from './workflow-input.ts';

export const TASK_QUEUE = 'temper';

/** Compute workers poll a queue of their own, so that light activities never wait behind training. */
export const computeQueue = (taskQueue: string): string => `${taskQueue}-compute`;

export interface PlanJob {
  run: string;
  /** The Temporal run that asks. */
  execution: string;
  input: PipelineInput;
  schedule?: string;
}

/** As much of the plan as the workflow needs. The rest stays in the store. */
export interface Outline {
  name: string;
  generation: number;
  stages: { name: string; kind: string; taskQueue?: string; approvalHours?: number }[];
  durability: Durability;
  notify: string[];
  notes: string[];
  /** The earlier run whose inputs this scheduled run repeats. */
  sameAs?: string;
}

export interface StageJob {
  run: string;
  stage: string;
  epoch: Epoch;
  cause: Cause;
  controls: Control[];
}

export type StageEnd =
  | { kind: 'done'; result: StageResult; evaluations: Evaluation[]; warnings: string[] }
  | { kind: 'awaiting approval'; summary: Record<string, unknown> };

export interface CloseJob {
  run: string;
  generation: number;
  ending: Ending;
  error?: string;
}

export type EventName = 'completed' | 'failed' | 'promoted' | 'refused' | 'awaiting-approval';

export interface NotifyJob {
  webhook: string;
  /** The same for every delivery of one event. */
  key: string;
  event: { event: EventName; run: string } & Record<string, unknown>;
}
