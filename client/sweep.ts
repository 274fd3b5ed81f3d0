import { type Client, WorkflowFailedError } from '@temporalio/client';
import type { SweepResult, SweepStatus } from '../core/recipe/sweep.ts';
import { RunFailedError } from './errors.ts';
import { QUERY_TIME_LIMIT_MS, Run } from './run.ts';

/** A sweep on Temporal. Each of its runs is an ordinary run, which `temper.run(id)` reaches. */
export class Sweep {
  readonly id: string;
  readonly #client: Client;

  constructor(client: Client, id: string) {
    this.id = id;
    this.#client = client;
  }

  /** Runs that failed are in the result. It throws RunFailedError only if the sweep is refused or cancelled. */
  async result(): Promise<SweepResult> {
    const handle = this.#client.workflow.getHandle(this.id);
    return handle.result().catch(async (error) => {
      if (!(error instanceof WorkflowFailedError)) throw error;
      const failure = new RunFailedError(this.id, error);
      if (failure.type !== 'Cancelled') throw failure;
      const report = (await this.status())?.report;
      failure.message = `The sweep ${this.id} was cancelled.${report ? `\nReport: ${report}` : ''}`;
      throw failure;
    });
  }

  /** Undefined while no control worker answers. */
  status(): Promise<SweepStatus | undefined> {
    const query = () => this.#client.workflow.getHandle(this.id).query<SweepStatus>('status');
    return this.#client.withDeadline(Date.now() + QUERY_TIME_LIMIT_MS, query).catch(() => undefined);
  }

  /** Cancels the runs in progress, and starts no more. What has completed is still compared. */
  cancel(): Promise<string> {
    return new Run(this.#client, this.id).cancel();
  }
}
