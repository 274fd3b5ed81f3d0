import type { Evaluation, StageResult } from '../runs/result.ts';

/** What the workflow's `status` query answers. */
export interface LiveStatus {
  /** The stage in hand: `plan` at first, and absent once all are done. */
  stage?: string;
  /** All the stages in hand, since those that do not depend on each other run at the same time. */
  stages?: string[];
  paused: boolean;
  /** Why the gate would promote, while the run waits for a person to agree. */
  awaitingApproval?: string;
  /** Why the last attempt at the stage ended, if it was a fault. */
  lastFault?: string;
  notes: string[];
  finished: (Pick<StageResult, 'name' | 'status' | 'interruptions'> & { account: string; warnings: string[] })[];
  scores: (Pick<Evaluation, 'stage' | 'dataset'> & { score: string })[];
}

export const UPDATES = ['pause', 'resume', 'finishStage', 'setLearningRate', 'approve', 'reject', 'cancel'] as const;
export type UpdateName = (typeof UPDATES)[number];

/** The query that a stage's shards workflow answers with a Progress. */
export const SHARD_PROGRESS = 'progress';

/** The type of failure with which a run refuses updates once it has handed its approval over. */
export const HANDED_OVER = 'HandedOver';

/** A scheduled run hands its waiting approval to a workflow of this id, so that the next run can start. */
export const approvalWorkflowId = (run: string): string => `${run}-approval`;
