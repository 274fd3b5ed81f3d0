import type { NotifyJob } from '../core/temporal/job.ts';
import { deliverEvent } from './activities.ts';

/**
 * A workflow for an event outside any run, such as a roll-back. The CLI starts it because only the control worker knows
 * the webhooks' URLs.
 */
export async function announce(job: NotifyJob): Promise<void> {
  await deliverEvent(job);
}
