import { setImmediate } from 'node:timers/promises';
import type { BlobRef } from '../core/runs/blob.ts';
import type { PartEntry } from '../core/runs/records.ts';
import { areIntact, blobsIn, packJson, readJsonBlob, unlessDamaged } from '../store/blobs.ts';
import type { Claim } from '../store/log/claim.ts';
import { Pace, stopwatch } from './pace.ts';

const UNSAVED_SECONDS = 2;

type Values = Record<string, unknown>;

/** A key's first word, such as `sample` or `verify`. */
const kindOf = (key: string): string => key.replace(/[^a-z].*/s, '');

export const keysOfParts = (parts: readonly PartEntry[]): string[] =>
  parts.flatMap((part) => [part.blob, ...part.saved]).map((blob) => blob.key);

/** Pieces of work that a later attempt must not repeat: an answer, a batch of verdicts, a candidate's scores. */
export class Parts {
  /** While set, new parts belong to this step, and go when the step is journalled. */
  step: number | undefined;
  /** How long its commits have taken. */
  commitSeconds = 0;
  readonly #claim: Claim;
  readonly #pace: Pace;
  #unsaved = new Map<string, string>();
  /** Until when work has been counted. Pieces that overlap count once. */
  #countedUntil = 0;
  /** How many pieces are being worked on. */
  #running = 0;
  #timer?: NodeJS.Timeout;
  /** The last commit that the timer began. */
  #timedCommit?: Promise<void>;
  /** The latest part with each key, among the log's first so many. */
  #index = { byKey: new Map<string, PartEntry>(), count: 0, last: undefined as PartEntry | undefined };
  /** A part holds many values, which are asked for one by one. */
  readonly #reads = new WeakMap<PartEntry, WeakRef<Promise<Values | undefined>>>();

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
    const began = performance.now();
    this.#running++;
    let json: string;
    try {
      json = JSON.stringify((await work()) ?? null);
      await this.#timedCommit;
    } finally {
      this.#running--;
    }
    const value = JSON.parse(json);
    if (!isWorthKeeping(value)) return value;
    this.#unsaved.set(key, json);
    const counted = Math.max(began, this.#countedUntil);
    this.#countedUntil = performance.now();
    this.#pace.worked((this.#countedUntil - counted) / 1000, kindOf(key));
    if (this.#pace.isDue(UNSAVED_SECONDS)) {
      // Answers that ended in the same decode step go into the same commit.
      if (this.#running > 0) await setImmediate();
      await this.commit();
    } else this.#commitSoon();
    return value;
  }

  async commit(): Promise<void> {
    await this.#timedCommit;
    await this.#write();
  }

  /** The pieces that are still running may take minutes, and a finished one must not wait for them to be committed. */
  #commitSoon(): void {
    this.#timer ??= setTimeout(() => {
      this.#timer = undefined;
      if (this.#running === 0) return;
      // A piece that is running awaits it, and so throws its error.
      this.#timedCommit = this.commit();
      this.#timedCommit.catch(() => {});
    }, UNSAVED_SECONDS * 1000).unref();
  }

  async #write(): Promise<void> {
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

  #partWith(key: string): PartEntry | undefined {
    const { parts } = this.#claim.state;
    // The log's list grows at its end, until a step record takes that step's parts out.
    if (parts[this.#index.count - 1] !== this.#index.last)
      this.#index = { byKey: new Map(), count: 0, last: undefined };
    const { byKey, count } = this.#index;
    for (const part of parts.slice(count)) for (const own of part.keys) byKey.set(own, part);
    this.#index = { byKey, count: parts.length, last: parts.at(-1) };
    return byKey.get(key);
  }

  /** A damaged part counts as not done. */
  async #read(key: string): Promise<unknown> {
    const { store } = this.#claim;
    const part = this.#partWith(key);
    if (!part) return undefined;
    const read = this.#reads.get(part)?.deref() ?? unlessDamaged(readJsonBlob<Values>(store, part.blob));
    this.#reads.set(part, new WeakRef(read));
    const value = (await read)?.[key];
    return (await areIntact(store, this.#ownBlobs(value))) ? structuredClone(value) : undefined;
  }
}
