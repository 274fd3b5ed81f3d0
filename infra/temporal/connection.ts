import type { ConnectionOptions } from '@temporalio/client';
import pRetry from 'p-retry';
import { InputError, messageOf } from '../../core/errors.ts';

export interface TemporalTarget {
  /** HOST:PORT. Default: TEMPORAL_ADDRESS, the profile in temporal.toml, or localhost:7233. */
  address?: string;
  namespace?: string;
  /** A server that Temper started itself. The environment's credentials and namespace are not meant for it. */
  private?: boolean;
}

export interface ConnectionSettings {
  namespace: string;
  options: Pick<ConnectionOptions, 'tls'> & { address: string; apiKey?: string; metadata?: Record<string, string> };
}

const RESPONSE_TIMEOUT_MS = 20_000;
/** How long a server that was started together with us gets to open its port. */
const STARTING_MS = 3000;
const GRPC_NOT_FOUND = 5;

export const isLoopback = (address: string): boolean => /^(localhost|127(\.\d+){3}|\[::1\])(:\d+)?$/.test(address);

/** Temporal's standard settings (TLS, mTLS, API key, namespace), from its environment variables and temporal.toml. */
export async function connectionSettings(target: TemporalTarget): Promise<ConnectionSettings> {
  if (target.private) return { namespace: 'default', options: { address: target.address! } };
  const { loadClientConnectConfig } = await import('@temporalio/envconfig');
  try {
    const { namespace, connectionOptions } = loadClientConnectConfig();
    const address = target.address ?? connectionOptions.address ?? 'localhost:7233';
    const options = { ...connectionOptions, address } as ConnectionSettings['options'];
    return { namespace: target.namespace ?? namespace ?? 'default', options };
  } catch (error) {
    // After its first line, a TOML error quotes the file, which may hold the API key.
    const { line } = error as { line?: number };
    const reason = `${messageOf(error).split('\n')[0]}${line === undefined ? '' : `, at line ${line}`}`;
    throw new InputError(`Temporal's connection settings cannot be read: ${reason}`);
  }
}

export function clientOptions({ options }: ConnectionSettings): ConnectionOptions {
  // Unless told not to, gRPC sends even loopback calls to https_proxy.
  return { ...options, channelArgs: isLoopback(options.address) ? { 'grpc.enable_http_proxy': 0 } : {} };
}

/** Makes one call, with the SDK's retries turned off: they would replace the real error with a missed deadline. */
async function describeNamespace(settings: ConnectionSettings): Promise<void> {
  const { Connection } = await import('@temporalio/client');
  const connection = Connection.lazy({ ...clientOptions(settings), interceptors: [] });
  const describe = () => connection.workflowService.describeNamespace({ namespace: settings.namespace });
  try {
    await connection.withDeadline(Date.now() + RESPONSE_TIMEOUT_MS, describe);
  } finally {
    await connection.close();
  }
}

/** Throws an error that says what is wrong, if the address, certificates, API key or namespace do not work. */
export async function requireReachable(settings: ConnectionSettings): Promise<void> {
  const { namespace, options } = settings;
  const isDown = (details: string): boolean => details.includes('ECONNREFUSED');
  const failure: { code?: number; details: string } | undefined = await pRetry(() => describeNamespace(settings), {
    retries: Number.POSITIVE_INFINITY,
    minTimeout: 250,
    factor: 1,
    maxRetryTime: STARTING_MS,
    shouldRetry: ({ error }) => isDown(error.message),
  }).then(
    () => undefined,
    (error) => ({ details: messageOf(error), ...error }),
  );
  if (!failure) return;
  if (failure.code === GRPC_NOT_FOUND)
    throw new InputError(`Temporal at ${options.address} has no namespace "${namespace}". Check --namespace.`);
  const reason = failure.details.replace(
    /^No connection established\. Last error: (Error: )?|\.? Resolution note:.*$/gs,
    '',
  );
  const fix = isDown(reason)
    ? 'Start one with temper dev, or check --address.'
    : 'Check --address, and the TEMPORAL_TLS_* and TEMPORAL_API_KEY settings.';
  throw new Error(`Cannot reach Temporal at ${options.address} (${reason.trim()}). ${fix}`);
}
