/**
 * The signal with which a run tells its sweep that a shared stage is now cached, so that the runs waiting for it can
 * start.
 */
import { defineSignal, getExternalWorkflowHandle, workflowInfo } from '@temporalio/workflow';

export const stageShared = defineSignal<[run: string, stage: string]>('stageShared');

/** The memo of a child run, listing the stages whose completion it should signal. */
export const memoForSharing = (stages: string[]): Record<string, unknown> => ({ shares: stages });

/** Does nothing outside a sweep. A signal that is lost only makes the others wait for the end of this run. */
export async function tellSweep(stage: string): Promise<void> {
  const { parent, memo, workflowId } = workflowInfo();
  if (!parent || !Array.isArray(memo?.shares) || !memo.shares.includes(stage)) return;
  await getExternalWorkflowHandle(parent.workflowId)
    .signal(stageShared, workflowId, stage)
    .catch(() => {});
}
