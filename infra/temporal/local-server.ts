import { mkdir } from 'node:fs/promises';
import { dirname } from 'node:path';
import pRetry from 'p-retry';
import { codeOf, InputError, messageOf } from '../../core/errors.ts';
import { isListening, LOOPBACK, tryPort } from '../ports.ts';
import { spawnTethered, type Tethered } from '../tethered.ts';
import { ensureTemporalCli } from '../toolchain/temporal-cli.ts';

export interface LocalServerOptions {
  /** Default: a free one. */
  port?: number;
  /** Default: a free one. */
  uiPort?: number;
  /** Default: only if `uiPort` is given. */
  ui?: boolean;
  /** An SQLite file in which the server keeps its state across restarts. */
  database?: string;
  /** The server's dynamic configuration, such as its limits. */
  settings?: Record<string, string | number | boolean>;
}

export interface LocalServer {
  address: string;
  uiUrl?: string;
  pid: number;
  stop(): Promise<void>;
}

const PROBE_TIMEOUT_MS = 2000;

async function checkedPort(port: number | undefined, purpose: string): Promise<number> {
  try {
    return await tryPort(port ?? 0);
  } catch (error) {
    const reason = codeOf(error) === 'EADDRINUSE' ? 'is in use' : `cannot be used (${messageOf(error)})`;
    throw new InputError(
      `Port ${port}, for ${purpose}, ${reason}. Stop the process that uses it, or choose another port.`,
    );
  }
}

async function untilUsable(server: Tethered, port: number): Promise<void> {
  const { Connection } = await import('@temporalio/client');
  // gRPC backs off for a second after a refused connection, so first wait for the port to open.
  await server.until(() => isListening(port));
  // Unless told not to, gRPC sends even loopback calls to https_proxy.
  const channelArgs = { 'grpc.enable_http_proxy': 0 };
  const connection = Connection.lazy({ address: `${LOOPBACK}:${port}`, interceptors: [], channelArgs });
  const describe = () => connection.workflowService.describeNamespace({ namespace: 'default' });
  try {
    await server.until(() =>
      connection.withDeadline(Date.now() + PROBE_TIMEOUT_MS, describe).then(Boolean, () => false),
    );
  } finally {
    await connection.close();
  }
}

/** The UI opens its port before it has connected to the server, so this asks it for data. */
async function uiAnswers(url: string): Promise<boolean> {
  const response = await fetch(`${url}/api/v1/namespaces`, { signal: AbortSignal.timeout(PROBE_TIMEOUT_MS) }).catch(
    () => undefined,
  );
  await response?.body?.cancel();
  return response?.ok ?? false;
}

async function start(options: LocalServerOptions): Promise<LocalServer> {
  const program = await ensureTemporalCli();
  const port = await checkedPort(options.port, 'Temporal');
  const wantsUi = options.ui ?? options.uiPort !== undefined;
  const uiPort = wantsUi ? await checkedPort(options.uiPort, "Temporal's UI") : undefined;
  if (port === uiPort) throw new InputError(`Temporal and its UI cannot share port ${port}. Choose another for one.`);
  if (options.database) await mkdir(dirname(options.database), { recursive: true });

  const server = spawnTethered(program, [
    ...['server', 'start-dev', '--ip', LOOPBACK, '--port', String(port), '--log-level', 'error'],
    ...(uiPort ? ['--ui-ip', LOOPBACK, '--ui-port', String(uiPort)] : ['--headless']),
    ...(options.database ? ['--db-filename', options.database] : []),
    ...Object.entries({ 'frontend.enableServerVersionCheck': false, ...options.settings }).flatMap(([key, value]) => [
      '--dynamic-config-value',
      `${key}=${JSON.stringify(value)}`,
    ]),
  ]);
  await untilUsable(server, port);
  const uiUrl = uiPort ? `http://${LOOPBACK}:${uiPort}` : undefined;
  if (uiUrl) await server.until(() => uiAnswers(uiUrl));
  return {
    address: `${LOOPBACK}:${port}`,
    ...(uiUrl && { uiUrl }),
    pid: server.pid,
    // Everything that the server has acknowledged is in SQLite already, so it needs no graceful shutdown.
    stop: () => server.kill(),
  };
}

/** Temporal's development server, on loopback. It dies with this process, and Ctrl-C does not reach it. */
export function startLocalServer(options: LocalServerOptions = {}): Promise<LocalServer> {
  // Another process can take a free port, ours or one that the server picks, before the server binds it.
  return pRetry(() => start(options), {
    retries: 2,
    minTimeout: 0,
    shouldRetry: ({ error }) => error.message.includes('address already in use'),
  });
}
