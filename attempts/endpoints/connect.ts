import { InputError } from '../../core/errors.ts';
import type { PinnedEndpoint } from '../../core/interfaces/endpoint.ts';
import { chatCompletion } from '../../infra/endpoints/chat-completions.ts';
import { configOf, identityOf, keyOf } from '../../infra/endpoints/config.ts';
import { Endpoint, type EndpointUse } from '../../infra/endpoints/endpoint.ts';
import type { EndpointHost } from './endpoints.ts';

/** The model is fetched at the first question that has no stored reply. */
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

export function connect(name: string, pinned: PinnedEndpoint, host: EndpointHost): Endpoint {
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
