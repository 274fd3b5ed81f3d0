/** One request to an OpenAI-compatible server. The API key is redacted from everything that comes back. */
import { once } from 'node:events';
import { request as http, type IncomingMessage } from 'node:http';
import { request as https } from 'node:https';
import { codeOf, InputError } from '../../core/errors.ts';
import type { Question, Reply } from '../../core/interfaces/endpoint.ts';
import { redactor } from '../secrets.ts';
import { completionSchema, replyIn, textOf, tokensOf } from './completion.ts';
import type { EndpointConfig } from './config.ts';
import { wireMessages } from './wire-messages.ts';

/** The outcome of one request. `refused` means that the server rejects this question, so a retry would not help. */
export type Exchange =
  | { kind: 'reply'; reply: Omit<Reply, 'tokens'>; input: number; output: number; servedBy?: string }
  /** `about` lists the optional fields of the request that the server's error names. */
  | { kind: 'refused'; why: string; about?: string[] }
  /** A transient failure. With `mayBeBilled`, the server may have done the work and charged for it. */
  | { kind: 'failed'; why: string; mayBeBilled: boolean; waitSeconds?: number };

const MAX_BYTES = 64 * 2 ** 20;
const SHOWN_CHARACTERS = 200;
/** For estimating usage when the server reports none. */
const BYTES_PER_TOKEN = 3;
const KEY_PARAMETER = /^[^=]*(key|token|secret|sig|code|auth|pass)[^=]*=/i;
/** The highest `top_logprobs` that some Azure deployments give. */
const FEWER_TOP_LOGPROBS = 5;
const BAD_REQUEST_STATUSES = [400, 413, 422];
const TRANSIENT_STATUSES = [408, 409, 425, 429];
const CONNECT_ERRORS = ['ECONNREFUSED', 'ENOTFOUND', 'EAI_AGAIN', 'EHOSTUNREACH', 'ENETUNREACH'];

export const bytesOf = ({ messages }: Question): number => Buffer.byteLength(JSON.stringify(messages));

/**
 * A key may also be in the URL's query. Errors have every query value redacted. Replies become training text, so they
 * lose only the values of parameters that are named like keys.
 */
function redactorsOf({ url }: EndpointConfig, key = ''): Record<'inReply' | 'inError', (text: string) => string> {
  const query = new URL(url!).search.slice(1).split('&');
  const valuesOf = (pairs: string[]): string[] =>
    pairs.flatMap((pair) => [pair.slice(pair.indexOf('=') + 1), ...new URLSearchParams(pair).values()]);
  const keys = query.filter((pair) => KEY_PARAMETER.test(pair));
  return {
    inReply: redactor([key, ...valuesOf(keys)], '[key]'),
    inError: redactor([key, ...valuesOf(query)], '[key]'),
  };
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
    // Remove `top_logprobs` unless logprobs are asked for, since servers refuse it alone.
    ...(!topLogprobs && !config.body?.logprobs && { top_logprobs: null }),
    ...wireMessages(messages),
    [config.lengthField]: maxTokens,
    stream: false,
  };
  return JSON.stringify(Object.fromEntries(Object.entries(fields).filter(([, value]) => value !== null)));
}

/** Uses node:http, since `fetch` gives up on a server that is silent for five minutes. Redirects are not followed. */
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

function replyOf(body: string, question: Question, redact: (text: string) => string): Exchange {
  const { data } = completionSchema.safeParse(jsonOf(body));
  if (!data) return { kind: 'failed', why: 'sent something that is not a chat completion', mayBeBilled: true };
  const choice = data.choices[0]!;
  const reply = replyIn(choice, redact);
  if (!reply) {
    const ending = redact(JSON.stringify(choice.finish_reason ?? null)).slice(0, SHOWN_CHARACTERS);
    return { kind: 'failed', why: `did not finish its reply (finish_reason ${ending})`, mayBeBilled: true };
  }
  const estimate = {
    input: Math.ceil(bytesOf(question) / BYTES_PER_TOKEN),
    output: Math.ceil(Buffer.byteLength(textOf(choice)) / BYTES_PER_TOKEN),
  };
  const servedBy = data.model ? redact(data.model).slice(0, SHOWN_CHARACTERS) : undefined;
  return { kind: 'reply', reply, ...tokensOf(data, estimate), servedBy };
}

/**
 * No error message includes the URL, which may contain a key. Throws an InputError if the endpoint's settings must be
 * wrong.
 */
async function send(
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
    return { kind: 'failed', why: `did not answer (${code})`, mayBeBilled: !CONNECT_ERRORS.includes(code) };
  }
  const [{ response, body }, redact] = [answer, redactorsOf(config, key)];
  const status = response.statusCode!;
  if (status >= 200 && status < 300) return replyOf(body, question, redact.inReply);
  // Servers quote part of a key that they reject, so the response body is left out.
  if (status === 401 || status === 403)
    throw new InputError(`The endpoint ${name} answered ${status}. Check its key, and its keyVariable.`);
  const json = jsonOf(body) as { error?: { message?: unknown } } | undefined;
  const said = json === undefined ? body : JSON.stringify(json?.error?.message ?? json);
  const why = `answered ${status} ${redact.inError(said).replace(/\s+/g, ' ').slice(0, SHOWN_CHARACTERS)}`.trim();
  if (BAD_REQUEST_STATUSES.includes(status))
    return { kind: 'refused', why, about: ['seed', 'top_logprobs'].filter((field) => body.includes(field)) };
  if (status >= 500 || TRANSIENT_STATUSES.includes(status))
    return { kind: 'failed', why, mayBeBilled: status === 504, waitSeconds: waitOf(response) };
  throw new InputError(`The endpoint ${name} ${why}. Check its model and its url, which usually ends in /v1.`);
}

/**
 * The optional fields that each server has rejected. Remembering them saves a rejected request for every later
 * question.
 */
const rejectedFields = new WeakMap<EndpointConfig, Set<string>>();

function withoutRejected(question: Question, fields: ReadonlySet<string>): Question {
  const { seed, topLogprobs } = question;
  return {
    ...question,
    seed: fields.has('seed') ? undefined : seed,
    topLogprobs: topLogprobs && fields.has('top_logprobs') ? Math.min(topLogprobs, FEWER_TOP_LOGPROBS) : topLogprobs,
  };
}

/**
 * Gemini rejects `seed`, and some servers cap `top_logprobs`. A request that is refused for either is sent again,
 * without the seed or with fewer logprobs.
 */
export async function chatCompletion(
  name: string,
  config: EndpointConfig,
  key: string | undefined,
  question: Question,
  signal: AbortSignal,
): Promise<Exchange> {
  const fields = new Set(rejectedFields.get(config));
  for (;;) {
    const asked = withoutRejected(question, fields);
    const exchange = await send(name, config, key, asked, signal);
    // An error may name a field only because it quotes the request, so fields are remembered only once the changed
    // request has succeeded.
    if (exchange.kind === 'reply' && fields.size > 0) rejectedFields.set(config, fields);
    if (exchange.kind !== 'refused') return exchange;
    for (const field of exchange.about ?? []) fields.add(field);
    if (bodyOf(config, withoutRejected(question, fields)) === bodyOf(config, asked)) return exchange;
  }
}
