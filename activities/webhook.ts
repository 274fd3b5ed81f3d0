import { createHmac } from 'node:crypto';
import { ApplicationFailure } from '@temporalio/common';
import { codeOf } from '../core/errors.ts';
import type { NotifyJob } from '../core/temporal/job.ts';

const TIME_LIMIT_MS = 20_000;

/** The headers of the Standard Webhooks scheme, which a receiver can check with any of its libraries. */
function signatureHeaders(id: string, body: string, secret: string): Record<string, string> {
  const timestamp = String(Math.floor(Date.now() / 1000));
  const key = secret.startsWith('whsec_') ? Buffer.from(secret.slice('whsec_'.length), 'base64') : secret;
  const signature = createHmac('sha256', key).update(`${id}.${timestamp}.${body}`).digest('base64');
  return { 'webhook-id': id, 'webhook-timestamp': timestamp, 'webhook-signature': `v1,${signature}` };
}

/**
 * Posts an event. Error messages leave out the URL: it may be a secret, and they are stored in the workflow's history.
 */
export async function deliver({ webhook, key, event }: NotifyJob, webhooks: Record<string, string>): Promise<void> {
  if (!Object.hasOwn(webhooks, webhook))
    throw ApplicationFailure.nonRetryable(`This worker has no webhook "${webhook}".`);
  const url = new URL(webhooks[webhook]!);
  const login = url.username && `${decodeURIComponent(url.username)}:${decodeURIComponent(url.password)}`;
  Object.assign(url, { username: '', password: '' });
  const body = JSON.stringify({ key, ...event });
  const secret = process.env.TEMPER_SIGNING_SECRET?.trim();
  const response = await fetch(url, {
    method: 'POST',
    headers: {
      'content-type': 'application/json',
      'idempotency-key': key,
      ...(login && { authorization: `Basic ${Buffer.from(login).toString('base64')}` }),
      ...(secret && signatureHeaders(key, body, secret)),
    },
    body,
    redirect: 'manual',
    signal: AbortSignal.timeout(TIME_LIMIT_MS),
  }).catch((error: Error) => {
    throw ApplicationFailure.retryable(`The webhook ${webhook} did not answer (${codeOf(error.cause) ?? error.name}).`);
  });
  await response.body?.cancel();
  if (response.ok) return;
  const isTransient = response.status >= 500 || [408, 425, 429].includes(response.status);
  throw ApplicationFailure.create({
    message: `The webhook ${webhook} answered ${response.status}.`,
    nonRetryable: !isTransient,
  });
}
