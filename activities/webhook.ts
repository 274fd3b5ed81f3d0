import { ApplicationFailure } from '@temporalio/common';
import { codeOf } from '../core/errors.ts';
import type { NotifyJob } from '../core/job.ts';

const TIME_LIMIT_MS = 20_000;

/** Posts an event. No message holds the URL, since it may be a secret and failures enter the history. */
export async function deliver({ webhook, key, event }: NotifyJob, webhooks: Record<string, string>): Promise<void> {
  if (!Object.hasOwn(webhooks, webhook))
    throw ApplicationFailure.nonRetryable(`This worker has no webhook "${webhook}".`);
  const url = new URL(webhooks[webhook]!);
  const login = url.username && `${decodeURIComponent(url.username)}:${decodeURIComponent(url.password)}`;
  Object.assign(url, { username: '', password: '' });
  const response = await fetch(url, {
    method: 'POST',
    headers: {
      'content-type': 'application/json',
      'idempotency-key': key,
      ...(login && { authorization: `Basic ${Buffer.from(login).toString('base64')}` }),
    },
    body: JSON.stringify({ key, ...event }),
    redirect: 'manual',
    signal: AbortSignal.timeout(TIME_LIMIT_MS),
  }).catch((error: Error) => {
    throw ApplicationFailure.retryable(`The webhook ${webhook} did not answer (${codeOf(error.cause) ?? error.name}).`);
  });
  await response.body?.cancel();
  if (response.ok) return;
  const passing = response.status >= 500 || [408, 425, 429].includes(response.status);
  throw ApplicationFailure.create({
    message: `The webhook ${webhook} answered ${response.status}.`,
    nonRetryable: !passing,
  });
}
