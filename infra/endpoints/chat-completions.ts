/** One request to an OpenAI-compatible server. The key is taken out of all that comes back. */
import { once } from 'node:events';
import { request as http, type IncomingMessage } from 'node:http';
import { request as https } from 'node:https';
import { z } from 'zod';
import type { Question, Reply } from '../../core/endpoint.ts';
import { codeOf, InputError } from '../../core/errors.ts';
import type { EndpointConfig } from './config.ts';

export type Exchange =
  | { kind: 'reply'; reply: Omit<Reply, 'tokens'>; input: number; output: number; servedBy?: string }
  | { kind: 'refused'; why: string }
  /** Worth another try. With `mayBeBilled`, the server may have done the work. */
  | { kind: 'failed'; why: string; mayBeBilled: boolean; waitSeconds?: number };

const MAX_BYTES = 64 * 2 ** 20;
const SHOWN_CHARACTERS = 200;
const BYTES_PER_TOKEN = 3;
/** A shorter key is a placeholder, such as EMPTY, and may be an honest word of a reply. */
const SHORTEST_SECRET = 8;
const ABOUT_THE_QUESTION = [400, 413, 422];
const PASSING = [408, 409, 425, 429];
const NEVER_SENT = ['ECONNREFUSED', 'ENOTFOUND', 'EAI_AGAIN', 'EHOSTUNREACH', 'ENETUNREACH'];

const text = z.string().nullish();
const likelihood = z.object({ token: z.string(), logprob: z.number().nullable() });
const completionSchema = z.object({
  model: text,
  choices: z
    .array(
      z.object({
        message: z.object({ content: text, reasoning_content: text, reasoning: text }),
        finish_reason: text,
        logprobs: z
          .object({ content: z.array(likelihood.extend({ top_logprobs: z.array(likelihood) })) })
          .nullish()
          .catch(null),
      }),
    )
    .min(1),
  usage: z
    .object({ prompt_tokens: z.int().min(0), completion_tokens: z.int().min(0) })
    .nullish()
    .catch(null),
});

export const bytesOf = ({ messages }: Question): number => Buffer.byteLength(JSON.stringify(messages));

function hider(key = ''): (text: string) => string {
  const forms = [key, encodeURIComponent(key), JSON.stringify(key).slice(1, -1), btoa(key)];
  return (text) =>
    key.length < SHORTEST_SECRET ? text : forms.reduce((own, form) => own.replaceAll(form, '[key]'), text);
}

function jsonOf(body: string): unknown {
  try {
    return JSON.parse(body);
  } catch {
    return undefined;
  }
}

/** Retry-After holds seconds or a date. */
function waitOf({ headers }: IncomingMessage): number | undefined {
  const asked = headers['retry-after'];
  if (!asked) return undefined;
  const seconds = Number.isNaN(Number(asked)) ? (Date.parse(asked) - Date.now()) / 1000 : Number(asked);
  return seconds >= 0 ? seconds : undefined;
}

function bodyOf(config: EndpointConfig, { messages, maxTokens, temperature = 0, seed, topLogprobs }: Question): string {
  const fields = {
    model: config.model,
    temperature,
    seed: seed === undefined ? undefined : Math.abs(seed) % 2 ** 31,
    ...(topLogprobs && { logprobs: true, top_logprobs: topLogprobs }),
    ...config.body,
    messages,
    [config.lengthField]: maxTokens,
    stream: false,
  };
  return JSON.stringify(Object.fromEntries(Object.entries(fields).filter(([, value]) => value !== null)));
}

/** Not `fetch`, which gives up on a server that has been silent for five minutes. It follows no redirect. */
async function post(base: string, key: string | undefined, body: string, signal: AbortSignal) {
  const url = new URL(base);
  url.pathname = `${url.pathname.replace(/\/$/, '')}/chat/completions`;
  const headers = { 'content-type': 'application/json', ...(key && { authorization: `Bearer ${key}` }) };
  const request = (url.protocol === 'https:' ? https : http)(url, { method: 'POST', headers, signal });
  request.on('error', () => {});
  const [response] = (await once(request.end(body), 'response')) as [IncomingMessage];
  const chunks: Buffer[] = [];
  let size = 0;
  for await (const chunk of response) {
    size += chunk.length;
    if (size > MAX_BYTES) throw Object.assign(new Error(), { code: 'too large' });
    chunks.push(chunk);
  }
  return { response, body: Buffer.concat(chunks).toString() };
}

function replyOf(body: string, question: Question, hide: (text: string) => string): Exchange {
  const { data } = completionSchema.safeParse(jsonOf(body));
  if (!data) return { kind: 'failed', why: 'sent something that is not a chat completion', mayBeBilled: true };
  const { message, finish_reason: ending, logprobs } = data.choices[0]!;
  if (ending === 'abort' || ending === 'error') return { kind: 'failed', why: 'gave up midway', mayBeBilled: true };
  const reasoning = message.reasoning_content ?? message.reasoning;
  const whole = hide(`${reasoning ? `<think>\n${reasoning.trim()}\n</think>\n\n` : ''}${message.content ?? ''}`);
  const top = logprobs?.content
    .find(({ token }) => token.trim())
    ?.top_logprobs.flatMap(({ token, logprob }) => (logprob === null ? [] : { token: hide(token), logprob }));
  const reply =
    ending === 'content_filter'
      ? { text: '', cutOff: false, refused: "the server's content filter stopped it" }
      : { text: whole, cutOff: ending === 'length', top };
  return {
    kind: 'reply',
    reply,
    input: data.usage?.prompt_tokens ?? Math.ceil(bytesOf(question) / BYTES_PER_TOKEN),
    output: data.usage?.completion_tokens ?? Math.ceil(Buffer.byteLength(whole) / BYTES_PER_TOKEN),
    servedBy: data.model ? hide(data.model).slice(0, SHOWN_CHARACTERS) : undefined,
  };
}

/** No message holds the address. Throws an InputError where only the endpoint's settings can be at fault. */
export async function chatCompletion(
  name: string,
  config: EndpointConfig,
  key: string | undefined,
  question: Question,
  signal: AbortSignal,
): Promise<Exchange> {
  const limit = AbortSignal.timeout(Math.ceil(config.timeoutSeconds * 1000));
  let answer: Awaited<ReturnType<typeof post>>;
  try {
    answer = await post(config.url!, key, bodyOf(config, question), AbortSignal.any([signal, limit]));
  } catch (error) {
    signal.throwIfAborted();
    if (limit.aborted) return { kind: 'failed', why: `took over ${config.timeoutSeconds} s`, mayBeBilled: true };
    const code = codeOf(error) ?? 'no reason given';
    return { kind: 'failed', why: `did not answer (${code})`, mayBeBilled: !NEVER_SENT.includes(code) };
  }
  const [{ response, body }, hide] = [answer, hider(key)];
  const status = response.statusCode!;
  if (status >= 200 && status < 300) return replyOf(body, question, hide);
  // Servers quote a part of a key that they turn down, so their words are left out.
  if (status === 401 || status === 403)
    throw new InputError(`The endpoint ${name} answered ${status}. Check its key, and its keyVariable.`);
  const json = jsonOf(body) as { error?: { message?: unknown } } | undefined;
  const said = json === undefined ? body : JSON.stringify(json?.error?.message ?? json);
  const why = `answered ${status} ${hide(said).replace(/\s+/g, ' ').slice(0, SHOWN_CHARACTERS)}`.trim();
  if (ABOUT_THE_QUESTION.includes(status)) return { kind: 'refused', why };
  if (status >= 500 || PASSING.includes(status))
    return { kind: 'failed', why, mayBeBilled: status === 504, waitSeconds: waitOf(response) };
  throw new InputError(`The endpoint ${name} ${why}. Check its model and its url, which usually ends in /v1.`);
}
