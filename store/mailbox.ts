import { copyOf } from '../core/json.ts';
import type { StageAddress } from '../core/runs/records.ts';
import { packJson, unpackJson } from './blobs.ts';
import { mailboxPrefix } from './keys.ts';
import { patiently } from './patience.ts';
import type { Store } from './store.ts';

const AT_ONCE = 32;

/** `work` on every item, a few at a time, with the results in order. */
export async function inWaves<T, R>(items: readonly T[], work: (item: T, index: number) => Promise<R>): Promise<R[]> {
  const results: R[] = [];
  for (let start = 0; start < items.length; start += AT_ONCE) {
    results.push(...(await Promise.all(items.slice(start, start + AT_ONCE).map((item, i) => work(item, start + i)))));
  }
  return results;
}

/**
 * Write-once JSON entries through which a stage exchanges work with its shards and samplers. Any worker may write one
 * without holding the stage's claim: the first write of a name wins, and everyone uses the winner. An entry can always
 * be computed again, and all are deleted once the stage has its result.
 */
export class Mailbox {
  readonly store: Store;
  readonly #prefix: string;

  constructor(store: Store, address: StageAddress) {
    this.store = store;
    this.#prefix = mailboxPrefix(address);
  }

  keyOf(name: string): string {
    return this.#prefix + name;
  }

  /** Undefined if there is none. A damaged one is deleted, since it would hold its name for ever. */
  async read<T>(name: string): Promise<T | undefined> {
    const body = await patiently(() => this.store.get(this.keyOf(name)));
    if (!body) return undefined;
    try {
      return unpackJson<T>(body);
    } catch {
      await this.store.delete(this.keyOf(name));
      return undefined;
    }
  }

  /** Whether this write won. */
  put(name: string, value: unknown): Promise<boolean> {
    const body = packJson(value);
    return patiently(() => this.store.putIfAbsent(this.keyOf(name), body));
  }

  /** Returns the winner, as it is after JSON. */
  async settle<T>(name: string, value: T): Promise<T> {
    const winner = (await this.put(name, value)) ? undefined : await this.read<T>(name);
    return winner ?? copyOf(value);
  }

  /** The names in a folder, which ends in `/`. */
  async names(folder: string): Promise<string[]> {
    const found = await patiently(() => this.store.list(this.keyOf(folder)));
    return found.map(({ key }) => key.slice(this.#prefix.length));
  }

  /** A delete that fails leaves only garbage, which gc finds. */
  async remove(names: readonly string[]): Promise<void> {
    await inWaves(names, (name) => this.store.delete(this.keyOf(name)).catch(() => {}));
  }

  async clear(): Promise<void> {
    await this.remove(await this.names('').catch(() => []));
  }
}
