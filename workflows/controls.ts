import {
  ApplicationFailure,
  CancellationScope,
  condition,
  defineQuery,
  defineUpdate,
  proxyLocalActivities,
  setHandler,
  uuid4,
} from '@temporalio/workflow';
import type { ControlActivities } from '../activities/control.ts';
import type { Control } from '../core/controls.ts';
import { approvalWorkflowId, HANDED_OVER, type UpdateName } from '../core/live.ts';
import { showDetails } from './details.ts';
import { currentStage, liveStatus, type PipelineState } from './state.ts';

/** The scope of the attempt that is running, if one is. Cancelling it makes the stage commit and stop. */
export interface Running {
  scope?: CancellationScope;
}

type Change = Control extends infer Each ? (Each extends Control ? Omit<Each, 'id' | 'stage'> : never) : never;

export function addControl(state: PipelineState, change: Change): void {
  state.controls.push({ id: uuid4(), stage: state.stage!, ...change });
}

/** Registers the updates that the UI, the CLI and the SDK send. Each answers with a sentence. */
export function acceptControls(state: PipelineState, running: Running): void {
  function update(
    name: UpdateName,
    description: string,
    refusal: (input: unknown) => string | false,
    act: (input: unknown) => string | Promise<string>,
  ): void {
    const validator = (input?: unknown): void => {
      if (state.handedOver) {
        const message = `The run goes on in the workflow ${approvalWorkflowId(state.run)}. Send ${name} there.`;
        throw ApplicationFailure.nonRetryable(message, HANDED_OVER);
      }
      const why = refusal(input);
      if (why) throw new Error(why);
    };
    const handler = async (input?: unknown): Promise<string> => {
      const answer = await act(input);
      if (name !== 'cancel') showDetails(state);
      return answer;
    };
    setHandler(defineUpdate<string, [unknown?]>(name), handler, { description, validator });
  }
  const restartWith = (change: Change): void => {
    addControl(state, change);
    running.scope?.cancel();
  };
  const notTraining = (): string | false =>
    !['distill', 'rl'].includes(currentStage(state)?.kind ?? '') &&
    `The run is at ${state.stage ?? 'its end'}, which is not a distill or rl stage.`;
  const notWaiting = (): string | false =>
    state.awaitingApproval === undefined && 'No promotion is waiting for approval.';
  const answer = (change: Change): void => {
    addControl(state, change);
    state.awaitingApproval = undefined;
  };

  update(
    'pause',
    'Stop the stage and free its worker',
    () => state.stage === undefined && 'The run has finished its stages, so there is nothing to pause.',
    async () => {
      state.paused = true;
      running.scope?.cancel();
      await condition(() => running.scope === undefined || !state.paused);
      return 'Paused.';
    },
  );
  update(
    'resume',
    'Go on after a pause',
    () => false,
    () => {
      state.paused = false;
      return 'Resumed.';
    },
  );
  update('finishStage', 'End the training stage after the steps it has journalled', notTraining, () => {
    restartWith({ kind: 'finish' });
    return `${state.stage} ends after the steps that it has journalled.`;
  });
  update(
    'setLearningRate',
    "Set the training stage's peak learning rate. Input: a number",
    (rate) => notTraining() || (!(typeof rate === 'number' && rate > 0) && 'Give a positive number, such as 1e-5.'),
    (rate) => {
      restartWith({ kind: 'learningRate', value: rate as number });
      return `The learning rate of ${state.stage} is ${rate} from its next step.`;
    },
  );
  update('approve', 'Let the waiting promotion move its alias', notWaiting, () => {
    answer({ kind: 'approve' });
    return 'Approved.';
  });
  update('reject', 'Refuse the waiting promotion. Input: a reason, optionally', notWaiting, (reason) => {
    answer({ kind: 'reject', reason: typeof reason === 'string' && reason ? reason.slice(0, 500) : 'no reason given' });
    return 'Rejected.';
  });
  update(
    'cancel',
    'End the run. temper retry can continue it',
    () => false,
    async () => {
      // Through the server, so that the run closes as cancelled and not as failed.
      const { cancel } = proxyLocalActivities<ControlActivities>({ scheduleToCloseTimeout: '30s' });
      await CancellationScope.nonCancellable(cancel);
      return 'Cancelling.';
    },
  );
  setHandler(defineQuery('status'), () => liveStatus(state), {
    description: 'The stage in hand, and what is finished',
  });
}
