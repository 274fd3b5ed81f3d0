/** The endpoints that the plan pinned for a stage, joined to this worker's settings. They need the store, and no claim. */

import { InputError } from '../../core/errors.ts';
import type { Ask, PinnedEndpoint } from '../../core/interfaces/endpoint.ts';
import { sum } from '../../core/statistics.ts';
import type { EndpointConfigs } from '../../infra/endpoints/config.ts';
import type { Endpoint, EndpointUse } from '../../infra/endpoints/endpoint.ts';
import type { StageModels } from '../models.ts';

export interface EndpointHost extends Pick<EndpointUse, 'store' | 'run' | 'parent' | 'signal' | 'onWork'> {
  pinned?: Record<string, PinnedEndpoint>;
  configs?: EndpointConfigs;
  models: Pick<StageModels, 'folder' | 'frozen'>;
}

export class Endpoints {
  readonly #host: EndpointHost;
  readonly #open = new Map<string, Promise<Endpoint>>();

  constructor(host: EndpointHost) {
    this.#host = host;
  }

  readonly ask: Ask = async (name, question) => {
    // Loaded on demand, since most stages ask nothing and start-up counts in every hand-over.
    if (!this.#open.has(name)) this.#open.set(name, this.#connect(name));
    return (await this.#open.get(name)!).ask(question);
  };

  /** How many questions the servers take at once. */
  get concurrency(): number {
    const { pinned = {}, configs } = this.#host;
    return sum(Object.entries(pinned).map(([name, { origin }]) => (origin ? 0 : (configs?.[name]?.concurrency ?? 0))));
  }

  async close(): Promise<void> {
    for (const opened of await Promise.allSettled(this.#open.values()))
      if (opened.status === 'fulfilled') await opened.value.close();
  }

  async #connect(name: string): Promise<Endpoint> {
    const { pinned = {} } = this.#host;
    if (!Object.hasOwn(pinned, name)) {
      throw new InputError(
        `The stage was not planned with the endpoint ${name}. A method that asks one has needs: ['judge'], and an option judge that names it.`,
      );
    }
    return (await import('./connect.ts')).connect(name, pinned[name]!, this.#host);
  }
}
