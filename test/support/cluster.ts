import { execFile, spawn } from 'node:child_process';
import { once } from 'node:events';
import { mkdirSync, writeFileSync } from 'node:fs';
import { createServer } from 'node:http';
import { dirname, join } from 'node:path';
import { vi } from 'vitest';
import { connect } from '../../client/index.ts';
import { applyOverrides } from '../../core/recipe/overrides.ts';
import { packageRoot } from '../../infra/own-modules.ts';
import { afterFile } from './clean-up.ts';

const command = join(packageRoot, 'bin/temper.js');

/** Retries until `check` stops throwing and returns something truthy. */
export const eventually = (check) =>
  vi.waitFor(async () => (await check()) || Promise.reject(new Error(`Still false: ${check}`)), {
    timeout: 100_000,
    interval: 100,
  });

/** Writes text, or rows as JSONL, and returns the path. */
export function write(path, content) {
  mkdirSync(dirname(path), { recursive: true });
  writeFileSync(path, typeof content === 'string' ? content : content.map((row) => JSON.stringify(row)).join('\n'));
  return path;
}

/** A task that a tiny model learns in a few steps: whatever is asked, say `answer`. The traces teach `taught`. */
export const rows = (answer, { taught = answer, from = 0, count = 60 } = {}) =>
  Array.from({ length: count }, (_, i) => ({ prompt: `q${from + i}`, answer, trace: taught }));

export const model = { init: { layers: 1, width: 16, heads: 2, context: 48 } };
export const dataset = (path) => ({ path, columns: { trace: 'trace' }, verifier: 'exact', validation: 0.3 });
export const distill = { kind: 'distill', data: 'train', steps: 25, batchSize: 4, learningRate: 3e-2 };
export const promote = { kind: 'promote', alias: 'champion', temperature: 0, maxTokens: 4 };

export const retraining = (path, set = {}) =>
  applyOverrides({ name: 'retrain', model, datasets: { train: dataset(path) }, stages: [distill, promote] }, set);

/** A server and both workers in this process, until the test file ends. */
export async function cluster(settings) {
  const local = await (await import('../../workers/local.ts')).startLocal(settings);
  const temper = await connect(local.connection);
  afterFile(local.stop);
  afterFile(() => temper.close());
  return { temper, connection: local.connection };
}

/** Runs the command to its end. */
export function cli(args, options = {}) {
  return new Promise((resolve) => {
    execFile(process.execPath, [command, ...args], options, (error, stdout, stderr) =>
      resolve({ code: error?.code ?? 0, stdout: stdout.trim(), stderr }),
    );
  });
}

/** Starts a command that serves until it is stopped, or the test file ends. */
export function service(args, options = {}) {
  const child = spawn(process.execPath, [command, ...args], options);
  const ended = once(child, 'close');
  const stop = () => {
    child.kill('SIGTERM');
    return ended;
  };
  const running = { stdout: '', stderr: '', stop };
  for (const name of ['stdout', 'stderr']) child[name].on('data', (chunk) => (running[name] += chunk));
  afterFile(running.stop);
  return running;
}

/** A server for webhooks. `answer` gives the status for each delivery. */
export async function webhookReceiver(answer = () => 200) {
  const deliveries = [];
  const server = createServer(async (request, response) => {
    const body = Buffer.concat(await request.toArray()).toString();
    const delivery = { ...JSON.parse(body || '{}'), body, headers: request.headers };
    deliveries.push(delivery);
    response.writeHead(await answer(delivery)).end();
  });
  await once(server.listen(0, '127.0.0.1'), 'listening');
  afterFile(() => server.close().closeAllConnections());
  return { url: `http://127.0.0.1:${server.address().port}`, deliveries };
}
