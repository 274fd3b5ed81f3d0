/** `temper-pipeline/local`: a Temporal server and both workers in this process, for scripts and tests. */

import { type LocalServerOptions, startLocalServer } from '../infra/temporal/local-server.ts';
import { defaultStore, openStore } from '../store/open-store.ts';
import { markServed } from '../store/served.ts';
import { startWorkers, type WorkerSettings } from './workers.ts';

export { startWorkers, type WorkerSettings, type Workers } from './workers.ts';

export interface LocalCluster {
  /** What the SDK's `connect` takes. */
  readonly connection: { address: string; private: true; store: string; taskQueue?: string };
  readonly uiUrl?: string;
  /** Rejects if a worker fails. */
  readonly ended: Promise<void>;
  isPolling(): boolean;
  stop(): Promise<void>;
}

export type LocalSettings = Omit<WorkerSettings, 'address' | 'namespace' | 'private' | 'role'> & {
  server?: LocalServerOptions;
};

/**
 * Starts a Temporal server and the same workers as on a cluster. The server's state is disposable: the store alone is
 * enough to resume a run.
 */
export async function startLocal({ server: serverOptions, ...settings }: LocalSettings = {}): Promise<LocalCluster> {
  const server = await startLocalServer(serverOptions);
  const { store = defaultStore(), taskQueue } = settings;
  const connection = { address: server.address, private: true, store, taskQueue } as const;
  const workers = await startWorkers({ logLevel: 'silent', ...settings, ...connection }).catch(async (error) => {
    await server.stop();
    throw error;
  });
  // With a fixed port, as under `temper dev`, record the address in the store so that other commands find the server.
  if (serverOptions?.port !== undefined) await markServed(await openStore(store), server.address);
  return {
    connection,
    uiUrl: server.uiUrl,
    ended: workers.ended,
    isPolling: workers.isPolling,
    stop: () => workers.stop().finally(server.stop),
  };
}
