import type { NotifyJob } from '../core/temporal/job.ts';
import { deliverEvent } from './activities.ts';

/** Has the control worker, which holds the URLs, deliver an event that happened outside a run: a roll-back. */
export async function announce(job: NotifyJob): Promise<void> {
  await deliverEvent(job);
}
