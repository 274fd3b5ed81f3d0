import { mkdir } from 'node:fs/promises';
import { availableParallelism } from 'node:os';
import { createEngine, engineEnvironment } from '../../engines/launch.ts';
import type { EndpointConfigs } from '../../infra/endpoints/config.ts';
import { pinEndpoint } from '../../planning/endpoints.ts';
import { FolderStore } from '../../store/folder-store.ts';
import { ModelLinks } from '../../store/model-links.ts';
import { openStore } from '../../store/open-store.ts';
import { ModelLoader } from '../models.ts';
import { Endpoints } from './endpoints.ts';

const ENGINE = { kind: 'tfjs', threads: availableParallelism() } as const;

/** The environment variables that a process must start with to run a local model. */
export const standaloneEnvironment = (): Promise<Record<string, string>> => engineEnvironment(ENGINE, 'auto');

/**
 * Opens an endpoint for a command, outside any run. A local model named by alias or run is found in the store at
 * `location`.
 */
export async function standalone(
  name: string,
  configs: EndpointConfigs,
  location: string,
  scratch: string,
): Promise<Endpoints> {
  await mkdir(scratch);
  const [store, { signal }] = [await openStore(location), new AbortController()];
  return new Endpoints({
    pinned: { [name]: await pinEndpoint(name, { store, endpoints: configs }) },
    configs,
    models: new ModelLoader(() => createEngine(ENGINE), new ModelLinks(store, scratch), signal),
    store: new FolderStore(scratch),
    run: 'command',
    signal,
  });
}
