import { createHmac } from 'node:crypto';
import { expect, test, vi } from 'vitest';
import { deliver } from '../../activities/webhook.ts';
import { tryPort } from '../../infra/ports.ts';
import { webhookReceiver } from '../support/cluster.ts';

const receiver = await webhookReceiver(({ status }) => status);
const failureOf = (url, status) =>
  deliver({ webhook: 'team', key: 'k', event: { event: 'completed', run: 'r', status } }, { team: url }).catch(
    (error) => error,
  );

test.each([
  [500, true],
  [429, true],
  [404, false],
  [307, false],
])('an answer of %d is tried again: %s', async (status, again) => {
  expect(await failureOf(receiver.url, status)).toMatchObject({
    message: `The webhook team answered ${status}.`,
    nonRetryable: !again,
  });
});

test('no answer is tried again, and the failure does not hold the URL', async () => {
  const failure = await failureOf(`http://127.0.0.1:${await tryPort(0)}/secret-path`);
  expect(failure).toMatchObject({ message: 'The webhook team did not answer (ECONNREFUSED).', nonRetryable: false });
  expect(failure.cause).toBeUndefined();
});

test.each([
  ['a plain secret', Buffer.from('a plain secret')],
  [`whsec_${btoa('the bytes of a key')}`, Buffer.from('the bytes of a key')],
])('signs the id, the time and the body with %s', async (secret, key) => {
  vi.stubEnv('TEMPER_SIGNING_SECRET', secret);
  await failureOf(receiver.url, 200).finally(vi.unstubAllEnvs);
  const { headers, body } = receiver.deliveries.at(-1);
  const signed = `k.${headers['webhook-timestamp']}.${body}`;
  expect(headers).toMatchObject({
    'webhook-id': 'k',
    'webhook-timestamp': expect.stringMatching(/^\d{10}$/),
    'webhook-signature': `v1,${createHmac('sha256', key).update(signed).digest('base64')}`,
  });
});
