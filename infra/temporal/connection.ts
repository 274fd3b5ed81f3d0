import type { ConnectionOptions } from '@temporalio/client';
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
    throw new InputError(`Temporal's connection settings cannot be read: ${messageOf(error)}`);
  }
}

export function unreachable(address: string, error: unknown): Error {
  return new Error(
    `Cannot reach Temporal at ${address} (${messageOf(error)}). Start one with temper dev, or check --address.`,
  );
}
