import { setTimeout as sleep } from 'node:timers/promises';
import { describe, expect, it, vi } from 'vitest';
import { FatalError, InputError } from '../../core/errors.ts';
import { chatCompletion } from '../../infra/endpoints/chat-completions.ts';
import { loadEndpoints } from '../../infra/endpoints/config.ts';
import { Endpoint } from '../../infra/endpoints/endpoint.ts';
import { Ledger, spendingOf } from '../../infra/endpoints/ledger.ts';
import { FolderStore } from '../../store/folder-store.ts';
import { chatServer, completion } from '../support/chat-server.ts';
import { write } from '../support/cluster.ts';
import { temporaryFolder } from '../support/folders.ts';

const KEY = 'sk-planted/7f3a9c41d2';
const newStore = () => new FolderStore(temporaryFolder());
const question = (content, rest = {}) => ({
  messages: [{ role: 'user', content: String(content) }],
  maxTokens: 5,
  ...rest,
});
const many = (count, from = 0) => Array.from({ length: count }, (_, i) => question(from + i));
const askAll = (endpoint, questions) => Promise.all(questions.map((each) => endpoint.ask(each)));
const spent = async (store) => (await spendingOf(store, 'run')).judge;

function open(server, settings = {}, store = newStore(), { signal = new AbortController().signal, ...use } = {}) {
  const config = server.config(settings);
  const send = (asked) => chatCompletion('judge', config, KEY, asked, signal);
  return new Endpoint({ name: 'judge', config, identity: 'one', send, store, run: 'run', signal, ...use });
}

describe('a server that fails', () => {
  it('is asked again after a 429, a 500, a time-out, a broken connection and a page that is no reply', async () => {
    const faults = [
      (response) => response.writeHead(429).end(),
      (response) => response.writeHead(500).end('oops'),
      () => {},
      (response) => response.writeHead(200, { 'content-length': 999 }).write('{"choices', () => response.destroy()),
      (response) => response.end('<html>'),
    ];
    const server = await chatServer((_body, { response }) =>
      faults.length > 0 ? void faults.shift()(response) : 'fine',
    );
    const store = newStore();
    const reply = await open(server, { timeoutSeconds: 1, budget: 1e4 }, store).ask(question('a'));
    expect(reply).toEqual({ text: 'fine', cutOff: false, tokens: 15 });
    // The last three may have been billed, so their worst case of 100 tokens stays set aside.
    expect(await spent(store)).toMatchObject({ replies: 1, input: 10, output: 5 });
    expect((await spent(store)).held).toBeGreaterThanOrEqual(3 * 100);
  });

  it('holds every question back for as long as Retry-After says', async () => {
    const arrivals = [];
    const server = await chatServer((_body, { response }) =>
      arrivals.push(performance.now()) === 1 ? void response.writeHead(429, { 'retry-after': '0.6' }).end() : 'fine',
    );
    let refused;
    const wasRefused = new Promise((resolve) => (refused = resolve));
    const endpoint = open(server, {}, newStore(), { onWork: refused });
    await Promise.all([endpoint.ask(question('a')), wasRefused.then(() => endpoint.ask(question('b')))]);
    expect(arrivals).toHaveLength(3);
    expect(arrivals[1] - arrivals[0]).toBeGreaterThanOrEqual(600);
  });

  it('ends the run if Retry-After gives a date that is hours away', async () => {
    const headers = { 'retry-after': new Date(Date.now() + 7.2e6).toUTCString() };
    const server = await chatServer((_body, { response }) => void response.writeHead(503, headers).end());
    await expect(open(server).ask(question('a'))).rejects.toThrow(FatalError);
  });

  it('fails the attempt when the tries run out, and sends none of the questions that wait', async () => {
    const server = await chatServer((_body, { response }) => void response.writeHead(500).end());
    const store = newStore();
    const endpoint = open(server, { retries: 2, concurrency: 1, budget: 100 }, store);
    await expect(askAll(endpoint, many(5))).rejects.toThrow('judge answered 500, at the last of 3 tries');
    await endpoint.close();
    expect(server.questions).toHaveLength(3);
    expect((await spent(store)).held).toBe(0);
  });

  it('tells a question that is refused from settings that are wrong, and follows no redirect', async () => {
    const server = await chatServer(({ messages }, { response }) => {
      response
        .writeHead(Number(messages[0].content), { location: '/elsewhere' })
        .end('{"error":{"message":"too long"}}');
    });
    expect((await open(server).ask(question(400))).refused).toBe('answered 400 "too long"');
    for (const status of [401, 404, 307]) await expect(open(server).ask(question(status))).rejects.toThrow(InputError);
    expect(server.questions).toHaveLength(4);
  });
});

it('sends the key, and takes it out of all that comes back', async () => {
  const server = await chatServer(({ messages }, { request, response }) => {
    const [status, echo] = [Number(messages[0].content), request.headers.authorization];
    const entry = { token: echo, logprob: -1 };
    const choice = { logprobs: { content: [{ ...entry, top_logprobs: [entry] }] } };
    const body =
      status === 200 ? { ...completion(`${echo} ${encodeURIComponent(echo)}`, choice), model: echo } : { error: echo };
    response.writeHead(status).end(JSON.stringify(body).replaceAll('/', '\\/'));
  });
  const store = newStore();
  const said = [];
  for (const status of [200, 400, 401, 404, 500])
    said.push(
      await open(server, { retries: 0 }, store)
        .ask(question(status))
        .catch(({ message }) => message),
    );
  expect(said[0].text).toBe('Bearer [key] Bearer%20[key]');
  expect(JSON.stringify([said, await spent(store)])).not.toContain('7f3a9c41d2');
});

it("builds the request from the question and the endpoint's body, and keeps reasoning that comes apart", async () => {
  const message = { content: null, reasoning_content: 'hm' };
  const server = await chatServer(() => ({ choices: [{ message, finish_reason: 'length' }] }));
  const settings = { lengthField: 'max_completion_tokens', body: { temperature: null, top_p: 0.9 } };
  const reply = await open(server, settings).ask(question('a', { seed: 2 ** 40 + 3, topLogprobs: 2 }));
  expect(reply).toMatchObject({ text: '<think>\nhm\n</think>\n\n', cutOff: true });
  expect(reply.tokens).toBeGreaterThan(0);
  expect(server.questions[0]).toEqual({
    model: 'stand-in',
    messages: question('a').messages,
    ...{ seed: 3, logprobs: true, top_logprobs: 2, top_p: 0.9, max_completion_tokens: 5, stream: false },
  });
});

describe("a server's dialect", () => {
  const replyTo = async (body) => open(await chatServer(() => body), { retries: 0 }).ask(question('a'));

  it('counts reasoning tokens that only total_tokens has', async () => {
    const usage = { prompt_tokens: 10, completion_tokens: 1, total_tokens: 911 };
    expect((await replyTo({ ...completion('a'), usage })).tokens).toBe(911);
    expect((await replyTo({ ...completion('a'), usage: { total_tokens: 911 } })).tokens).toBe(911);
  });

  it.each(['insufficient_system_resource', 'abort', 'unheard_of', null])(
    'takes no reply that ends in %s',
    (finish_reason) =>
      expect(replyTo(completion('half a tr', { finish_reason }))).rejects.toThrow(/did not finish its reply/),
  );

  it.each([
    ['eos', { text: 'a', cutOff: false }],
    ['STOP', { text: 'a', cutOff: false }],
    ['model_length', { text: 'a', cutOff: true }],
    ['tool_calls', { text: '', refused: expect.stringContaining('tool') }],
  ])('reads the finish reason %s', async (finish_reason, reply) =>
    expect(await replyTo(completion('a', { finish_reason }))).toMatchObject(reply),
  );

  it('reads content in parts, and drops no part unseen', async () => {
    const text = (text) => ({ type: 'text', text });
    const parts = [{ type: 'thinking', thinking: [text('hm')] }, text('4'), text('2')];
    expect((await replyTo(completion(parts))).text).toBe('<think>\nhm\n</think>\n\n42');
    expect((await replyTo(completion([text('See:'), { type: 'image_url' }]))).refused).toMatch(/not text/);
  });

  it('does without a seed, and with fewer logprobs, once the server has refused them', async () => {
    const server = await chatServer(({ seed, top_logprobs }, { response }) => {
      const refuse = (message) => void response.writeHead(400).end(JSON.stringify([{ error: { message } }]));
      if (seed !== undefined) return refuse('Unknown name "seed": Cannot find field.');
      return top_logprobs > 5 ? refuse("Invalid value for 'top_logprobs': must be less than or equal to 5.") : 'fine';
    });
    const endpoint = open(server);
    for (const seed of [1, 2]) expect((await endpoint.ask(question('a', { seed, topLogprobs: 20 }))).text).toBe('fine');
    expect(server.questions.map(({ top_logprobs }) => top_logprobs)).toEqual([20, 20, 5, 5]);
  });

  it("hides a key in the URL's query that the server echoes", async () => {
    const server = await chatServer(({ messages }, { request, response }) => {
      const status = Number(messages[0].content);
      const echo = `${request.url} ${decodeURIComponent(request.url)}`;
      response.writeHead(status).end(JSON.stringify(status === 200 ? completion(echo) : { error: echo }));
    });
    const url = `${server.settings().url}?api-version=2024-02-01&key=AIza%2F0b9e11d4`;
    const ask = (status) =>
      open(server, { url, retries: 0 })
        .ask(question(status))
        .catch(({ message }) => message);
    const said = await Promise.all([200, 400, 404, 500].map(ask));
    expect(said[0].text).toContain('api-version=2024-02-01&key=[key]');
    expect(JSON.stringify(said)).not.toContain('0b9e11d4');
  });
});

describe('stored replies', () => {
  const neverAlike = async () => {
    let count = 0;
    return chatServer(() => sleep(30).then(() => `reply ${count++}`));
  };

  it('are paid for once, a few at a time, and serve a later attempt and a fork', async () => {
    const [server, store] = [await neverAlike(), newStore()];
    const first = await askAll(open(server, { concurrency: 3 }, store), [...many(12), ...many(12)]);
    expect(server.mostOpen).toBeLessThanOrEqual(3);
    expect(await askAll(open(server, {}, store), many(12))).toEqual(first.slice(12));
    expect(await askAll(open(server, {}, store, { run: 'fork', parent: 'run' }), many(12))).toEqual(first.slice(12));
    expect(server.questions).toHaveLength(12);
    expect(await open(server, {}, store, { identity: 'two' }).ask(question(0))).not.toEqual(first[0]);
  });

  it('are the same for two workers that race, and a damaged one is replaced', async () => {
    let release;
    const bothAsked = new Promise((resolve) => (release = resolve));
    const server = await chatServer(() => {
      const count = server.questions.length;
      if (count === 2) release();
      return bothAsked.then(() => `reply ${count}`);
    });
    const store = newStore();
    const ask = () => open(server, {}, store).ask(question('a'));
    const [a, b] = await Promise.all([ask(), ask()]);
    expect(a).toEqual(b);
    expect((await spent(store)).replies).toBe(2);

    const [{ key }] = await store.list('runs/run/endpoints/judge/replies/');
    write(`${store.location}/${key}`, 'torn');
    expect([(await ask()).text, (await ask()).text]).toEqual(['reply 3', 'reply 3']);
  });
});

describe('the budget', () => {
  it('holds across workers and attempts, is used up to the last question that fits, and can be raised', async () => {
    const [server, store] = [await chatServer(() => 'fine'), newStore()];
    const workers = [0, 1, 2].map(() => open(server, { budget: 500 }, store));
    const results = await Promise.allSettled(workers.map((worker, i) => askAll(worker, many(40, 40 * i))));
    expect(results.map(({ reason }) => reason?.name)).toEqual(['FatalError', 'FatalError', 'FatalError']);
    for (const worker of workers) await worker.close();
    const last = open(server, { budget: 500 }, store);
    await expect(askAll(last, many(120))).rejects.toThrow('of the 500 tokens');
    await last.close();
    // A question may take 100 to 102 tokens, and takes 15.
    expect(server.questions).toHaveLength(27);

    await askAll(open(server, { budget: 5000 }, store), many(120));
    expect(await spent(store)).toMatchObject({ replies: 120, input: 1200, output: 600, held: 0 });
    expect(server.questions).toHaveLength(120);
  });

  it('counts a question that was under way when its attempt ended', async () => {
    const [stopper, store] = [new AbortController(), newStore()];
    const server = await chatServer(() => void stopper.abort(new Error('gone')));
    const { signal } = stopper;
    await expect(open(server, { budget: 150 }, store, { signal }).ask(question('a'))).rejects.toThrow('gone');
    const next = open(server, { budget: 150, timeoutSeconds: 0.1 }, store);
    await expect(next.ask(question('a'))).rejects.toThrow('used 100 of the 150');
  });

  it('waits for what another worker has set aside', async () => {
    const store = newStore();
    let [second, onWork] = [];
    const isWaiting = new Promise((resolve) => (onWork = resolve));
    const server = await chatServer(async () => {
      second ??= open(server, { budget: 150 }, store, { onWork }).ask(question('b'));
      if (server.questions.length === 1) await Promise.race([isWaiting, second.catch(() => {})]);
      return 'fine';
    });
    await open(server, { budget: 150 }, store).ask(question('a'));
    expect((await second).text).toBe('fine');
  });

  it('is read in a few strides by a worker that has been idle', async () => {
    const store = newStore();
    const [idle, busy] = [0, 1].map(() => new Ledger(store, 'run', 'judge'));
    const count = (ledger) => ledger.update((totals) => ({ ...totals, replies: totals.replies + 1 }));
    await count(idle);
    for (let i = 0; i < 64; i++) await count(busy);
    const get = vi.spyOn(store, 'get');
    await count(idle);
    expect(get.mock.calls.length).toBeLessThan(20);
    expect((await spent(store)).replies).toBe(66);
  });
});

it.each([
  [`judge: { model: m, keyVariable: ${KEY} }`, 'judge.keyVariable: give the name'],
  [`judge: { model: m, key: ${KEY} }`, 'Unrecognized key: "key"'],
  [`judge: { model: m, url: "https://me:7f3a9c41d2@example.com" }`, 'no password'],
  [`judge: { model: m\n  key: "${KEY}`, 'is not YAML, at line'],
])('refuses a file of endpoints without quoting the key in it (%#)', (text, message) => {
  const load = () => loadEndpoints(write(`${temporaryFolder()}/endpoints.yaml`, text));
  expect(load).toThrow(message);
  expect(load).not.toThrow('7f3a9c41d2');
});
