import { createHash } from 'node:crypto';
import { once } from 'node:events';
import { rmSync, symlinkSync, writeFileSync } from 'node:fs';
import { createServer } from 'node:http';
import { join, relative } from 'node:path';
import { PutObjectCommand } from '@aws-sdk/client-s3';
import { afterAll, beforeAll, describe, expect, test, vi } from 'vitest';
import { pinDataset } from '../../datasets/pin.ts';
import { Access } from '../../infra/access.ts';
import { sha256 } from '../../infra/files.ts';
import { createS3Client, parseS3Url } from '../../store/s3-client.ts';
import { temporaryFolder } from '../support/folders.ts';
import { type Seaweed, startSeaweed } from '../support/seaweed.ts';
import { anything, folderWith, jsonl, readPath, readPinned } from './files.ts';

const row = (question) => jsonl([{ question, answer: 1 }]);
const questions = ({ pairs }) => pairs.map(([question]) => question);
const files = {
  'main/train-1.jsonl': row('b'),
  'main/train-0.jsonl': row('a'),
  'main/test-0.jsonl': row('t'),
  'main/README.md': '# Data',
  'main2/x.jsonl': row('x'),
};

let seaweed: Seaweed;
beforeAll(async () => {
  // The server's program is in the usual cache. Downloads go to a cache of our own.
  seaweed = await startSeaweed();
  vi.stubEnv('TEMPER_CACHE', temporaryFolder());
});
afterAll(async () => {
  await seaweed?.stop();
  vi.unstubAllEnvs();
});

describe('local files', () => {
  test('files, folders and globs give a sorted list', async () => {
    const folder = folderWith({ ...files, 'odd [1].jsonl': row('o') });
    const names = async (...paths) =>
      (await pinDataset('d', { path: paths.map((path) => join(folder, path)) }, anything)).files.map(({ location }) =>
        relative(folder, location),
      );
    expect(await names('main')).toEqual(['main/test-0.jsonl', 'main/train-0.jsonl', 'main/train-1.jsonl']);
    expect(await names('odd [1].jsonl', '**/train-*', 'main/train-0.jsonl')).toEqual([
      'main/train-0.jsonl',
      'main/train-1.jsonl',
      'odd [1].jsonl',
    ]);
    await expect(names('main/dev-*')).rejects.toThrow(/Dataset d: no data file is at/);
    await expect(readPath('ftp://127.0.0.1/a.jsonl')).rejects.toThrow(/Give a path, s3:/);
  });

  test('nothing outside the allowed prefixes is pinned, even through a link', async () => {
    const folder = folderWith(files);
    const pin = (path) => pinDataset('d', { path: join(folder, path) }, new Access([join(folder, 'main')]));
    expect((await pin('main/*.jsonl')).files).toHaveLength(3);
    symlinkSync(join(folder, 'main2/x.jsonl'), join(folder, 'main/link.jsonl'));
    for (const path of ['main2/x.jsonl', 'missing.jsonl', '*/train-0.jsonl', 'main', 'main/*.jsonl']) {
      await expect(pin(path)).rejects.toThrow(/outside what this worker may read/);
    }
  });

  test('a new file is not read, and a changed or missing one is an error', async () => {
    const folder = folderWith(files);
    const dataset = await pinDataset('d', { path: join(folder, 'main/train-*') }, anything);
    writeFileSync(join(folder, 'main/train-2.jsonl'), row('c'));
    expect(questions(await readPinned(dataset))).toEqual(['a', 'b']);
    writeFileSync(join(folder, 'main/train-1.jsonl'), row('B'));
    await expect(readPinned(dataset)).rejects.toThrow(/train-1.jsonl has changed or gone/);
    rmSync(join(folder, 'main/train-0.jsonl'));
    await expect(readPinned(dataset)).rejects.toThrow(/train-0.jsonl has changed or gone/);
  });

  test('ids are unique, and depend neither on the path nor on other problems', async () => {
    const ids = async (name, content) => (await readPath(folderWith({ [name]: content }))).tasks.map(({ id }) => id);
    const [first, second] = await ids('a.jsonl', row('a') + row('a'));
    expect(second).toBe(`${first}#2`);
    expect((await ids('other.csv', 'question,answer\nz,1\na,1'))[1]).toBe(first);
    expect(await ids('a.csv', 'id,question\nx,a\nx#2,b\nx,c')).toEqual(['x', 'x#2', 'x#2#2']);
  });

  test('limit applies to files and to environments', async () => {
    expect(questions(await readPath(folderWith(files), { limit: 2 }))).toEqual(['t', 'a']);
    const generated = await pinDataset('d', { env: 'arithmetic', limit: 3 }, new Access([]));
    expect([generated.files, (await readPinned(generated)).tasks.length]).toEqual([[], 3]);
  });
});

describe('the hub', () => {
  const commit = 'c0ffee'.padEnd(40, '0');
  const entryOf = ([path, content]) => {
    const size = Buffer.byteLength(content);
    const oid = createHash('sha1').update(`blob ${size}\0${content}`).digest('hex');
    return { type: 'file', path, size, oid, ...(path.includes('train') && { lfs: { oid: sha256(content), size } }) };
  };
  let damaged = false;
  // Follows the hub's API: a revision's commit, a tree in pages, and files behind a redirect.
  const hub = createServer(({ url, headers }, response) => {
    const { pathname, searchParams, href } = new URL(url, process.env.HF_ENDPOINT);
    const send = (status, body, extra) =>
      response.writeHead(status, { 'content-type': 'application/json', ...extra }).end(body);
    const below = (prefix) =>
      pathname.startsWith(prefix) ? decodeURIComponent(pathname.slice(prefix.length)) : undefined;
    if (below('/storage/')) return send(200, damaged ? row('?') : files[below('/storage/')]);
    if (headers.authorization !== 'Bearer hf_test') return send(401, '{"error":"Invalid credentials"}');
    if (['main', 'refs/convert/parquet'].includes(below('/api/datasets/acme/sums/revision/')))
      return send(200, JSON.stringify({ sha: commit }));
    const file = below(`/datasets/acme/sums/resolve/${commit}/`);
    if (file) return send(302, '', { location: `/storage/${file}` });
    const folder = below(`/api/datasets/acme/sums/tree/${commit}`);
    const entries = Object.entries(files).filter(([path]) => `/${path}`.startsWith(`${folder}/`));
    if (entries.length === 0) return send(404, '{"error":"Entry not found"}');
    const page = Number(searchParams.get('cursor'));
    const link = `<${href.split('?')[0]}?recursive=true&cursor=${page + 1}>; rel="next"`;
    send(200, JSON.stringify([entryOf(entries[page])]), page + 1 < entries.length ? { link } : {});
  });
  beforeAll(async () => {
    await once(hub.listen(0, '127.0.0.1'), 'listening');
    vi.stubEnv('HF_ENDPOINT', `http://127.0.0.1:${hub.address().port}`);
    vi.stubEnv('HF_TOKEN', 'hf_test');
  });
  afterAll(() => hub.close());

  test('a damaged download is refused, and not kept', async () => {
    damaged = true;
    await expect(readPath('hf://datasets/acme/sums/main2')).rejects.toThrow(/download .* is damaged/);
    damaged = false;
    expect(questions(await readPath('hf://datasets/acme/sums/main2'))).toEqual(['x']);
  });

  test('a glob is pinned to a commit', async () => {
    const dataset = await pinDataset(
      'd',
      { path: 'hf://datasets/acme/sums/main/train-*.jsonl' },
      new Access(['hf://datasets/acme/sums']),
    );
    expect(dataset.files[0]).toMatchObject({
      location: `hf://datasets/acme/sums@${commit}/main/train-0.jsonl`,
      version: sha256(row('a')),
    });
    expect(questions(await readPinned(dataset))).toEqual(['a', 'b']);
  });

  test('a file, a whole repository and a revision', async () => {
    expect(questions(await readPath('hf://datasets/acme/sums/main/test-0.jsonl'))).toEqual(['t']);
    expect(questions(await readPath('hf://datasets/acme/sums'))).toEqual([...'tabx']);
    expect(questions(await readPath('hf://datasets/acme/sums@refs/convert/parquet/main'))).toEqual([...'tab']);
  });

  test('mistakes are named', async () => {
    await expect(readPath('hf://datasets/acme/nothing')).rejects.toThrow(/not on the hub.*HF_TOKEN/);
    await expect(readPath('hf://datasets/acme/sums/dev/*')).rejects.toThrow(/no data file/);
    await expect(readPath('hf://acme/sums')).rejects.toThrow(/should look like/);
    await expect(pinDataset('d', { path: 'hf://datasets/acme/sums' }, new Access([]))).rejects.toThrow(/outside/);
  });
});

test('S3: objects, prefixes and globs are pinned, and a change is noticed', async () => {
  const { env, url } = seaweed;
  for (const [name, value] of Object.entries(env)) vi.stubEnv(name, value);
  const client = await createS3Client();
  const put = (Key, Body) => client.send(new PutObjectCommand({ Bucket: parseS3Url(url).bucket, Key, Body }));
  for (const [key, body] of Object.entries(files)) await put(key, body);

  expect(questions(await readPath(`${url}/main`))).toEqual([...'tab']);
  expect(questions(await readPath(`${url}/main2/x.jsonl`))).toEqual(['x']);
  await expect(readPath(`${url}/dev/`)).rejects.toThrow(/no data file/);
  await expect(readPath('s3://no-such-bucket/main/')).rejects.toMatchObject({ name: 'InputError' });
  const access = new Access([`${url}/main`]);
  await expect(pinDataset('d', { path: `${url}/main*/*` }, access)).rejects.toThrow(/outside/);

  const dataset = await pinDataset('d', { path: `${url}/main/train-*.jsonl` }, access);
  await put('main/train-2.jsonl', row('c'));
  expect(questions(await readPinned(dataset))).toEqual(['a', 'b']);
  await put('main/train-1.jsonl', row('B'));
  await expect(readPinned(dataset)).rejects.toThrow(/train-1.jsonl has changed/);
  client.destroy();
});
