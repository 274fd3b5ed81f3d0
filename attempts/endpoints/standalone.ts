import { mkdir } from 'node:fs/promises';
import { availableParallelism } from 'node:os';
import type { Plan } from '../../core/runs/plan.ts';
import { createEngine, engineEnvironment } from '../../engines/launch.ts';
import type { EndpointConfigs } from '../../infra/endpoints/config.ts';
import { pinEndpoint } from '../../planning/endpoints.ts';
import { FolderStore } from '../../store/folder-store.ts';
import { ModelLinks } from '../../store/model-links.ts';
import { openStore } from '../../store/open-store.ts';
import { StageModels } from '../models.ts';
import { Endpoints } from './endpoints.ts';

const ENGINE = { kind: 'tfjs', threads: availableParallelism() } as const;

/** The variables that a process must start with, to ask a local model. */
export const standaloneEnvironment = (): Promise<Record<string, string>> => engineEnvironment(ENGINE, 'auto');

/** An endpoint outside any run. `location` is the store in which a local model may be an alias or a run's. */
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
    models: new StageModels({} as Plan, () => createEngine(ENGINE), new ModelLinks(store, scratch), signal),
    store: new FolderStore(scratch),
    run: 'command',
    signal,
  });
}
