import type { Reply } from '../../core/interfaces/endpoint.ts';
import { packJson, unpackJson } from '../../store/blobs.ts';
import { retryOnOutage } from '../../store/retry.ts';
import type { Store } from '../../store/store.ts';
import { endpointPrefix } from './ledger.ts';

/** A run's replies from one endpoint, by the hash of the question. The first to be stored is the one that all use. */
export class Replies {
  readonly #store: Store;
  readonly #prefix: string;

  constructor(store: Store, run: string, endpoint: string) {
    this.#store = store;
    this.#prefix = `${endpointPrefix(run, endpoint)}replies/`;
  }

  async find(hash: string): Promise<Reply | undefined> {
    return (await this.#look(hash)).reply;
  }

  /** Returns the winner, which may be another worker's. */
  async keep(hash: string, own: Reply): Promise<Reply> {
    const body = packJson(own);
    for (let key = this.#key(hash, 0); ; ) {
      if (await retryOnOutage(() => this.#store.putIfAbsent(key, body))) return unpackJson(body);
      const found = await this.#look(hash);
      if (found.reply) return found.reply;
      key = found.key;
    }
  }

  /** A key is never written twice, so a reply that fails gzip's checksum is followed by another in the next slot. */
  async #look(hash: string): Promise<{ key: string; reply?: Reply }> {
    for (let slot = 0; ; slot++) {
      const key = this.#key(hash, slot);
      const body = await retryOnOutage(() => this.#store.get(key));
      if (body === undefined) return { key };
      try {
        return { key, reply: unpackJson(body) };
      } catch {}
    }
  }

  #key(hash: string, slot: number): string {
    return `${this.#prefix}${hash.slice(0, 2)}/${hash}-${slot}.json.gz`;
  }
}
