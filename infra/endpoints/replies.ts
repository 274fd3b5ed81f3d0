import type { Reply } from '../../core/interfaces/endpoint.ts';
import { packJson, unpackJson } from '../../store/blobs.ts';
import { retryOnOutage } from '../../store/retry.ts';
import type { Store } from '../../store/store.ts';
import { endpointPrefix } from './ledger.ts';

/**
 * A run's stored replies from one endpoint, keyed by the hash of the question. All workers use the first one stored.
 */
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

  /** Stores a reply, and returns the one that was stored first, which may be another worker's. */
  async keep(hash: string, reply: Reply): Promise<Reply> {
    const body = packJson(reply);
    for (let key = this.#key(hash, 0); ; ) {
      if (await retryOnOutage(() => this.#store.putIfAbsent(key, body))) return unpackJson(body);
      const found = await this.#look(hash);
      if (found.reply) return found.reply;
      key = found.key;
    }
  }

  /**
   * Finds the stored reply, or else the first free key. Keys are never overwritten, so a damaged reply (one that fails
   * gzip's checksum) is replaced under the next serial number.
   */
  async #look(hash: string): Promise<{ key: string; reply?: Reply }> {
    for (let serial = 0; ; serial++) {
      const key = this.#key(hash, serial);
      const body = await retryOnOutage(() => this.#store.get(key));
      if (body === undefined) return { key };
      try {
        return { key, reply: unpackJson(body) };
      } catch {}
    }
  }

  #key(hash: string, serial: number): string {
    return `${this.#prefix}${hash.slice(0, 2)}/${hash}-${serial}.json.gz`;
  }
}
