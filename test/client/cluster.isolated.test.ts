import { rmSync } from 'node:fs';
import { join } from 'node:path';
import { afterAll, beforeAll, expect, test, vi } from 'vitest';
import { connect } from '../../client/index.ts';
import { startLocalServer } from '../../infra/temporal/local-server.ts';
import { requireRun } from '../../store/log/run-log.ts';
import { openStore } from '../../store/open-store.ts';
import { cli, distill, eventually, retraining, rows, service, write } from '../support/cluster.ts';
import { temporaryFolder } from '../support/folders.ts';
import { quietPorts } from '../support/ports.ts';
import { tlsFront } from './tls-front.ts';

const root = temporaryFolder();
const store = await openStore(join(root, 'store'));
const API_KEY = 'key-for-this-test';
const [metricsPort, healthPort] = await quietPorts(2);
const get = (port, path) => fetch(`http://127.0.0.1:${port}${path}`);
let server;
let front;
let temper;
let general;
let gpu;

// Every client and worker here is configured by the environment alone, and passes the front's three checks.
beforeAll(async () => {
  server = await startLocalServer();
  const plain = await connect({ address: server.address, private: true });
  await plain.client.workflowService.registerNamespace({
    namespace: 'research',
    workflowExecutionRetentionPeriod: { seconds: 86_400 },
  });
  await plain.close();
  front = await tlsFront(root, server.address, API_KEY);
  Object.assign(process.env, front.env, { TEMPORAL_NAMESPACE: 'research', TEMPER_STORE: store.location });
  general = service(['worker']);
  temper = await connect();
});

afterAll(async () => {
  await Promise.all([general?.stop(), gpu?.stop(), temper?.close()]);
  front?.close();
  await server?.stop();
});

test.each([
  ['TEMPORAL_API_KEY', 'another', /wrong API key/],
  ['TEMPORAL_TLS_CLIENT_CERT_PATH TEMPORAL_TLS_CLIENT_KEY_PATH', undefined, /certificate required/],
  ['TEMPORAL_TLS_SERVER_NAME', 'other.test', /does not match/],
  ['TEMPORAL_NAMESPACE', 'absent', /no namespace "absent"/],
])('a client with the wrong %s is told why it is refused', async (names, value, message) => {
  for (const name of names.split(' ')) vi.stubEnv(name, value);
  await expect(connect().then(Boolean).finally(vi.unstubAllEnvs)).rejects.toThrow(message);
});

const recipe = retraining('data.jsonl', { stages: [{ ...distill, taskQueue: 'gpu' }] });
const file = write(join(root, 'laptop/recipe.json'), JSON.stringify(recipe));
const data = () => write(join(root, 'laptop/data.jsonl'), rows('a'));

test('start uploads local data, and a stage waits for a worker on its own task queue', async () => {
  data();
  expect(await cli(['start', file, '--id', 'queued'])).toMatchObject({ code: 0, stdout: 'queued' });
  await temper.start(file, { id: 'queued' });
  rmSync(data());
  const run = temper.run('queued');
  await eventually(async () => (await run.status()).waitingFor === 'gpu-compute');

  const ports = ['--metrics-port', `${metricsPort}`, '--health-port', `${healthPort}`];
  gpu = service(['worker', '--role', 'compute', '--task-queue', 'gpu', ...ports]);
  expect((await run.result()).stages).toMatchObject([{ status: 'completed', summary: { steps: 25 } }]);
});

test('starting again with the same id starts nothing, even after the end', async () => {
  const execution = async () => (await temper.client.workflow.getHandle('queued').describe()).runId;
  const before = await execution();
  data();
  const runs = await Promise.all([1, 2].map(() => temper.start(file, { id: 'queued' })));
  expect((await runs[1].result()).status).toBe('completed');
  expect(await execution()).toBe(before);
  expect((await requireRun(store, 'queued')).opens).toHaveLength(1);
  expect(temper.client.options.namespace).toBe('research');
});

test('a worker serves a health check and Prometheus metrics', async () => {
  expect((await get(healthPort, '/healthz')).status).toBe(200);
  expect((await get(healthPort, '/')).status).toBe(404);
  const metrics = await (await get(metricsPort, '/metrics')).text();
  expect(metrics).toMatch(/^temper_step\{.*stage="distill".*\} [1-9]/m);
  expect(metrics).toMatch(/^temporal_worker_task_slots_available\{.*namespace="research".*gpu-compute/m);
});

test('its logs are JSON lines with no secret, and SIGTERM ends it cleanly', async () => {
  expect(await Promise.all([gpu.stop(), general.stop()])).toEqual([
    [0, null],
    [0, null],
  ]);
  const lines = (worker) =>
    worker.stderr
      .trim()
      .split('\n')
      .map((line) => JSON.parse(line));
  const stagesOf = (worker) => [...new Set(lines(worker).flatMap(({ run, stage }) => (run === 'queued' ? stage : [])))];
  expect([stagesOf(general), stagesOf(gpu)]).toEqual([['base'], ['distill']]);
  expect(general.stderr + gpu.stderr).not.toContain(API_KEY);
});
