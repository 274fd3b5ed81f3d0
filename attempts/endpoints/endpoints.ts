/**
 * A stage's teachers and judges. The plan pins which model each one is, and this worker's settings say how to reach it.
 */

import { InputError } from '../../core/errors.ts';
import type { Ask } from '../../core/interfaces/endpoint.ts';
import type { PinnedEndpoint } from '../../core/runs/plan.ts';
import { sum } from '../../core/statistics.ts';
import type { EndpointConfigs } from '../../infra/endpoints/config.ts';
import type { Endpoint, EndpointUse } from '../../infra/endpoints/endpoint.ts';
import type { ModelLoader } from '../models.ts';

export interface EndpointHost extends Pick<EndpointUse, 'store' | 'run' | 'parent' | 'signal' | 'onWork'> {
  pinned?: Record<string, PinnedEndpoint>;
  configs?: EndpointConfigs;
  models: Pick<ModelLoader, 'folder' | 'frozen'>;
}

/** Serves a local model. It is fetched only when a question has no cached reply. */
function throughEngine({ id, origin }: PinnedEndpoint, { models, signal, onWork }: EndpointHost): EndpointUse['send'] {
  async function start(): Promise<EndpointUse['send']> {
    const [{ fetchModel }, { localModel }] = [
      await import('../../models/sources/source.ts'),
      await import('./local-model.ts'),
    ];
    const folder =
      'pinned' in origin!
        ? await fetchModel(origin.pinned, { weights: true, signal, onProgress: onWork })
        : await models.folder(origin!.stored.files);
    return localModel(folder, models.frozen({ files: {}, sha256: id }, async () => folder).load, signal, onWork);
  }
  let started: ReturnType<typeof start> | undefined;
  return async (question) => {
    started ??= start();
    return (await started)(question);
  };
}

async function connect(name: string, pinned: PinnedEndpoint, host: EndpointHost): Promise<Endpoint> {
  // Imported here because most stages use no endpoint, and every new attempt pays for the process's start-up.
  const { chatCompletion } = await import('../../infra/endpoints/chat-completions.ts');
  const { configOf, identityOf, keyOf } = await import('../../infra/endpoints/config.ts');
  const { Endpoint } = await import('../../infra/endpoints/endpoint.ts');
  const config = configOf(host.configs, name);
  if (pinned.origin ? config.url !== undefined : identityOf(config) !== pinned.id) {
    const revision = pinned.revision === undefined ? '' : ` at revision ${pinned.revision}`;
    throw new InputError(
      `The run began with ${pinned.model}${revision} behind the endpoint ${name}, and this worker has another model, ` +
        `revision or body there. Put the old settings back, or use a new --id. To accept another body: temper retry ${host.run}`,
    );
  }
  const key = keyOf(name, config);
  const send: EndpointUse['send'] = pinned.origin
    ? throughEngine(pinned, host)
    : (question) => chatCompletion(name, config, key, question, host.signal);
  return new Endpoint({ ...host, name, config, identity: pinned.id, send });
}

export class Endpoints {
  readonly #host: EndpointHost;
  readonly #open = new Map<string, Promise<Endpoint>>();

  constructor(host: EndpointHost) {
    this.#host = host;
  }

  readonly ask: Ask = async (name, question) => {
    if (!this.#open.has(name)) this.#open.set(name, this.#connect(name));
    return (await this.#open.get(name)!).ask(question);
  };

  /** How many concurrent requests the servers accept. Local models count for none. */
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
    return connect(name, pinned[name]!, this.#host);
  }
}
