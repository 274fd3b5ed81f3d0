import { once } from 'node:events';
import { createServer } from 'node:http';
import { expect, test, vi } from 'vitest';
import { InputError } from '../../core/errors.ts';
import { cachePath } from '../../infra/files.ts';
import { ensureTemporalCli, findTemporalCli } from '../../infra/toolchain/temporal-cli.ts';
import { bareMachine } from './stand-ins.ts';

const machine = bareMachine();
const downloader = (source, stallMs = 30_000) => ({ script: [machine.program('download', source)], stallMs });
const conda = () => machine.program('micromamba', `write(after('--prefix') + '/bin/temporal', '')`);
const programsCalled = () => machine.calls().map((call) => call.split(' ')[0]);

test('the one on PATH comes first', async () => {
  const program = machine.program('temporal', '');
  expect(await ensureTemporalCli(downloader(''))).toBe(program);
  expect(machine.calls()).toEqual([]);
});

test('then the download, once, into the cache', async () => {
  conda();
  const working = downloader(`write(args[0] + '/temporal-sdk-typescript-1', '#!/bin/sh\\n')`);
  expect(findTemporalCli()).toBeUndefined();
  const program = await ensureTemporalCli(working);
  expect(program.startsWith(cachePath())).toBe(true);
  expect([findTemporalCli(), await ensureTemporalCli(working)]).toEqual([program, program]);
  expect(programsCalled()).toEqual(['download']);
});

test.each([
  ['fails', 'process.exit(1)'],
  ['gives a program that does not run', `write(args[0] + '/temporal-1', '#!/bin/sh\\nexit 1')`],
])('if the download %s, conda-forge is used, and the download is not tried again', async (_, source) => {
  conda();
  const program = await ensureTemporalCli(downloader(source));
  expect(program).toMatch(/env\/bin\/temporal$/);
  expect(await ensureTemporalCli(downloader(source))).toBe(program);
  expect(programsCalled()).toEqual(['download', 'micromamba']);
});

test('a download that stalls is given up, and one error says what to install', async () => {
  const stalling = downloader(`write(args[0] + '/temporal.downloading', 'half'); setInterval(() => {}, 1000)`, 300);
  const error = await ensureTemporalCli(stalling).catch((thrown) => thrown);
  expect(error).toBeInstanceOf(InputError);
  expect(error.message).toMatch(/PATH.*nothing arrived.*no micromamba.*Put the Temporal CLI on PATH/s);
});

test("the SDK's real download gives way when a proxy refuses it", async () => {
  const asked = [];
  const proxy = createServer().on('connect', (request, socket) => {
    asked.push(request.url);
    socket.end('HTTP/1.1 403 Forbidden\r\n\r\n');
  });
  await once(proxy.listen(0, '127.0.0.1'), 'listening');
  for (const name of ['HTTPS_PROXY', 'https_proxy']) vi.stubEnv(name, `http://127.0.0.1:${proxy.address().port}`);
  for (const name of ['NO_PROXY', 'no_proxy']) vi.stubEnv(name, '');
  conda();
  expect(await ensureTemporalCli().finally(() => proxy.close())).toMatch(/env\/bin\/temporal$/);
  expect(asked).toContain('temporal.download:443');
});
