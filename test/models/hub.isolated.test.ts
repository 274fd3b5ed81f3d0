/** What models and datasets share on their way from the hub. Every server here is on loopback. */
import { once } from 'node:events';
import { mkdirSync, readdirSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { createServer, request as forward } from 'node:http';
import { dirname, join } from 'node:path';
import { inspect } from 'node:util';
import { afterEach, beforeEach, describe, expect, onTestFinished, test, vi } from 'vitest';
import { InputError } from '../../core/errors.ts';
import { pinDataset } from '../../datasets/pin.ts';
import { fetchModel, pinModel } from '../../models/sources/source.ts';
import { anything, jsonl, readPath, readPinned } from '../datasets/files.ts';
import { temporaryFolder } from '../support/folders.ts';
import { startRemote } from './remote-stand-in.ts';
import { expectRefusal, tinyModel } from './support.ts';

/** Waits are recorded, and take no time. */
const waits = vi.hoisted((): number[] => []);
vi.mock('node:timers/promises', () => ({ setTimeout: async (ms: number) => void waits.push(ms) }));

const dataset = 'hf://datasets/org/tiny/rows.jsonl';
const rows = jsonl(Array.from({ length: 100 }, (_, i) => ({ question: `Q${i}`, answer: i })));
const pinBoth = [
  ['a model', () => pinModel('org/tiny', anything)],
  ['a dataset', () => pinDataset('d', { path: dataset }, anything)],
] as const;

let remote: Awaited<ReturnType<typeof startRemote>>;
let home: string;
const downloads = () => remote.requests.filter(({ path }) => path.includes('/resolve/'));
const waited = (): number => waits.reduce((sum, ms) => sum + ms, 0) / 1000;

beforeEach(async () => {
  const model = await tinyModel();
  const files = Object.fromEntries(readdirSync(model).map((name) => [name, readFileSync(join(model, name))]));
  remote = await startRemote({ ...files, 'rows.jsonl': Buffer.from(rows) });
  home = temporaryFolder();
  waits.length = 0;
  for (const name of Object.keys(process.env)) if (/^(HF_|HUGGING)|_proxy$/i.test(name)) vi.stubEnv(name, undefined);
  const env = { HF_ENDPOINT: remote.url, HF_HOME: home, TEMPER_CACHE: temporaryFolder() };
  for (const [name, value] of Object.entries(env)) vi.stubEnv(name, value);
});
afterEach(() => {
  remote.close();
  vi.unstubAllEnvs();
  vi.restoreAllMocks();
});

describe.each(pinBoth)('%s', (_, pin) => {
  test('waits as long as a rate limit says, and says so', async () => {
    const write = vi.spyOn(process.stderr, 'write').mockReturnValue(true);
    remote.failures = [
      [429, { ratelimit: '"api";r=0;t=290' }],
      [503, { 'retry-after': '7', ratelimit: '"api";r=12;t=290' }],
    ];
    await pin();
    expect(waited()).toBe(297);
    expect(write).toHaveBeenCalledWith('The hub is busy (HTTP 429). Waiting 290 s.\n');
  });

  test.each([429, 502])('is no mistake of the user when the hub stays at %i', async (status) => {
    vi.spyOn(process.stderr, 'write').mockReturnValue(true);
    remote.status = status;
    const error = await pin().catch((thrown) => thrown);
    expect(error.message).toContain(`HTTP ${status}`);
    expect(error).not.toBeInstanceOf(InputError);
    expect(remote.requests.length).toBeGreaterThan(3);
  });

  test('is refused when it is pinned, if it is gated', async () => {
    remote.token = 'secret';
    await expectRefusal(pin(), /is gated.*set HF_TOKEN/);
  });

  test('comes through the proxy, unless NO_PROXY names the host', async () => {
    const proxied: string[] = [];
    const proxy = createServer((request, response) => {
      proxied.push(request.headers['proxy-authorization']);
      const onward = forward(remote.url + new URL(request.url).pathname + new URL(request.url).search, (answer) =>
        answer.pipe(response.writeHead(answer.statusCode, answer.headers)),
      );
      request.pipe(onward);
    });
    await once(proxy.listen(0, '127.0.0.1'), 'listening');
    onTestFinished(() => proxy.close().closeAllConnections());
    vi.stubEnv('HTTP_PROXY', `http://ann:pw@127.0.0.1:${proxy.address().port}`);
    await pin();
    expect(proxied).toEqual(remote.requests.map(() => `Basic ${btoa('ann:pw')}`));
    proxied.length = 0;
    vi.stubEnv('NO_PROXY', '127.0.0.1');
    await pin();
    expect(proxied).toEqual([]);
  });

  test.each([
    ['HF_TOKEN', () => 'hf_secret\nsecret', /is gated/],
    ['HF_TOKEN', () => 'hf_secret\u0001é secret', /HF_TOKEN contains a space or another character/],
    ['HF_ENDPOINT', () => remote.url.replace('//', '//ann:secret@'), /is gated/],
    ['HF_ENDPOINT', () => 'ann:secret@127.0.0.1', /HF_ENDPOINT must be a URL/],
    ['HTTP_PROXY', () => 'http://ann:secret@[', /must be URLs/],
  ])('shows no secret of %s in error %#', async (name, value, message) => {
    remote.token = 'other';
    vi.stubEnv(name, value());
    const error = await pin().catch((thrown) => thrown);
    expect(error.message).toMatch(message);
    expect(inspect(error)).not.toContain('secret');
  });
});

test("a dataset's revision that does not exist is named", () =>
  expectRefusal(readPath('hf://datasets/org/tiny@v2/rows.jsonl'), /has no revision v2/));

test('the token is the saved login, HF_TOKEN_PATH or HF_TOKEN, and a password in HF_ENDPOINT replaces it', async () => {
  const sent = async () => {
    await pinModel('org/tiny', anything);
    return remote.requests.at(-1).authorization;
  };
  expect(await sent()).toBeUndefined();
  writeFileSync(join(home, 'token'), 'saved\n');
  expect(await sent()).toBe('Bearer saved');
  writeFileSync(join(home, 'other'), 'other');
  vi.stubEnv('HF_TOKEN_PATH', join(home, 'other'));
  expect(await sent()).toBe('Bearer other');
  vi.stubEnv('HF_TOKEN', 'hf_wrap\r\nped\n');
  expect(await sent()).toBe('Bearer hf_wrapped');
  vi.stubEnv('HF_ENDPOINT', remote.url.replace('//', '//ann:p%40ss@'));
  expect(await sent()).toBe(`Basic ${btoa('ann:p@ss')}`);
});

test("a dataset's download waits out a limit, and carries on from where it broke", async () => {
  const pinned = await pinDataset('d', { path: dataset }, anything);
  Object.assign(remote, { breaks: 1, failures: [[429, { ratelimit: '"resolvers";r=0;t=3' }]] });
  expect((await readPinned(pinned)).tasks).toHaveLength(100);
  expect(downloads().map(({ range }) => range)).toEqual([undefined, undefined, 'bytes=1000-']);
});

test("files in the hub's own cache are used while they are there and whole", async () => {
  const [model, data] = [await pinModel('org/tiny', anything), await pinDataset('d', { path: dataset }, anything)];
  const save = (repository: string, { version }, content: Buffer | string): void => {
    const blob = join(home, 'hub', repository, 'blobs', version);
    mkdirSync(dirname(blob), { recursive: true });
    writeFileSync(blob, content);
  };
  for (const file of model.files) {
    save('models--org--tiny', file, file.name === 'config.json' ? Buffer.alloc(file.size) : remote.files[file.name]);
  }
  save('datasets--org--tiny', data.files[0], rows);
  const weights = async () => readFileSync(join(await fetchModel(model, { weights: true }), 'model.safetensors'));
  expect(await weights()).toEqual(remote.files['model.safetensors']);
  expect((await readPinned(data)).tasks).toHaveLength(100);
  expect(downloads().map(({ path }) => path.split('/').at(-1))).toEqual(['config.json']);
  rmSync(join(home, 'hub'), { recursive: true });
  expect(await weights()).toEqual(remote.files['model.safetensors']);
});
