import type { BlobRef } from '../../core/blob.ts';
import type { PartEntry } from '../../core/records.ts';
import type { Claim } from '../../infra/log/claim.ts';
import { areIntact, blobsIn, packJson, readJsonBlob, unlessDamaged } from '../../infra/store/blobs.ts';
import { Pace, stopwatch } from './pace.ts';

const UNSAVED_SECONDS = 2;

type Values = Record<string, unknown>;

/** A key's first word, such as `sample` or `verify`. */
const kindOf = (key: string): string => key.replace(/[^a-z].*/s, '');

export const keysOfParts = (parts: readonly PartEntry[]): string[] =>
  parts.flatMap((part) => [part.blob, ...part.saved]).map((blob) => blob.key);

/** Pieces of work that a later attempt must not repeat: a shard, a batch of samples, a candidate's scores. */
export class Parts {
  /** While set, new parts belong to this step, and go when the step is journalled. */
  step: number | undefined;
  /** How long its commits have taken. */
  commitSeconds = 0;
  readonly #claim: Claim;
  readonly #pace: Pace;
  #unsaved = new Map<string, string>();
  #lastRead?: { part: PartEntry; values: Values | undefined };

  constructor(claim: Claim) {
    this.#claim = claim;
    this.#pace = new Pace(claim.state.interruptions > 0);
  }

  /** The value stored under the key, or else that of `work`. Either way it has been through JSON. */
  async once<T>(key: string, work: () => Promise<T>, isWorthKeeping = (_value: T): boolean => true): Promise<T> {
    const unsaved = this.#unsaved.get(key);
    if (unsaved !== undefined) return JSON.parse(unsaved);
    const stored = await this.#read(key);
    if (stored !== undefined) return stored as T;
    const elapsed = stopwatch();
    const json = JSON.stringify((await work()) ?? null);
    const value = JSON.parse(json);
    if (!isWorthKeeping(value)) return value;
    this.#unsaved.set(key, json);
    this.#pace.worked(elapsed(), kindOf(key));
    if (this.#pace.isDue(UNSAVED_SECONDS)) await this.commit();
    return value;
  }

  async commit(): Promise<void> {
    if (this.#unsaved.size === 0) return;
    const elapsed = stopwatch();
    const values = Object.fromEntries([...this.#unsaved].map(([key, json]) => [key, JSON.parse(json)]));
    this.discard();
    const blob = await this.#claim.saveBytes('part.json.gz', packJson(values));
    const part = { keys: Object.keys(values), blob, saved: this.#ownBlobs(values), step: this.step };
    await this.#claim.commit({ type: 'part', ...part, adds: keysOfParts([part]) });
    this.commitSeconds += elapsed();
  }

  /** Forgets what is not committed, once a step record has made it needless. */
  discard(): void {
    this.#unsaved = new Map();
    this.#pace.saved();
  }

  #ownBlobs(value: unknown): BlobRef[] {
    return blobsIn(value).filter((blob) => this.#claim.owns(blob));
  }

  /** A damaged part counts as not done. */
  async #read(key: string): Promise<unknown> {
    const { store, state } = this.#claim;
    const part = state.parts.findLast(({ keys }) => keys.includes(key));
    if (!part) return undefined;
    if (this.#lastRead?.part !== part) {
      this.#lastRead = { part, values: await unlessDamaged(readJsonBlob<Values>(store, part.blob)) };
    }
    const value = this.#lastRead.values?.[key];
    return (await areIntact(store, this.#ownBlobs(value))) ? structuredClone(value) : undefined;
  }
}
