import { EventEmitter, once } from 'node:events';
import { stat } from 'node:fs/promises';
import { setTimeout as sleep } from 'node:timers/promises';
import { stopwatch } from '../../attempts/pace.ts';
import type { SampleRequest } from '../../core/interfaces/engine.ts';
import type { BlobRef } from '../../core/runs/blob.ts';
import type { Epoch } from '../../core/runs/records.ts';
import { sha256, sha256OfFile } from '../../infra/files.ts';
import { mapConcurrently } from '../../store/concurrency.ts';
import type { Mailbox } from '../../store/mailbox.ts';
import { retryOnOutage } from '../../store/retry.ts';
import { policyDecoder } from '../rollouts.ts';
import type { Training } from '../training.ts';
import {
  AHEAD,
  attemptFolder,
  batchName,
  isFromBefore,
  openBatches,
  orderFolder,
  pauseAfter,
  presenceEntry,
  SAMPLED,
  type Sampled,
  type SampleOrder,
  stepOfBatch,
  TAKEN,
} from './orders.ts';

type Decoding = Pick<Training, 'attempt' | 'engine' | 'settings' | 'versions' | 'onBatch'>;

interface Wanted {
  step: number;
  version: number;
  batches: SampleRequest[][];
  /** Called once the batches are ordered. It resolves when the step's turn has come. */
  turn(): Promise<void>;
  signal: AbortSignal;
}

/** A batch that a sampler has begun is waited for so many times as long as the last one took. */
const PATIENCE = 2;

/** The trainer's side of sampling ahead: it publishes weights and orders, and does itself what no sampler does. */
export class SharedDecoding {
  readonly #training: Decoding;
  readonly #slots: Mailbox;
  readonly #epoch: Epoch;
  readonly #published = new Map<number, { name: string; blob: BlobRef }>();
  readonly #ordered = new Set<string>();
  #batchSeconds = 0;

  private constructor(training: Decoding, slots: Mailbox) {
    this.#training = training;
    this.#slots = slots;
    this.#epoch = training.attempt.claim.state.claim!.epoch;
  }

  /** Earlier attempts' samples stay, since their names hash their weights. Their orders and weights go. */
  static async open(training: Decoding, slots: Mailbox): Promise<SharedDecoding> {
    const shared = new SharedDecoding(training, slots);
    await slots.remove((await slots.names(AHEAD)).filter((name) => isFromBefore(name, shared.#epoch)));
    await slots.put(presenceEntry(shared.#epoch), {});
    return shared;
  }

  /** Returns the batches' names. */
  async #order({ step, version, batches }: Wanted): Promise<string[]> {
    const weights = await this.#publish(version);
    return mapConcurrently(batches, async (requests) => {
      const name = batchName(step, sha256(JSON.stringify([weights.sha256, requests])));
      if (this.#ordered.has(name)) return name;
      this.#ordered.add(name);
      const order: SampleOrder = { start: this.#training.versions.start, weights, requests };
      if (!(await this.#slots.read(SAMPLED + name))) await this.#slots.put(orderFolder(this.#epoch) + name, order);
      return name;
    });
  }

  /** Each batch, as soon as a sampler or the trainer has done it. */
  decode(wanted: Wanted): Promise<Sampled>[] {
    const arrivals = new EventEmitter().setMaxListeners(0);
    const sampled = wanted.batches.map(async (_, index) => (await once(arrivals, String(index)))[0] as Sampled);
    if (sampled.length === 0) return sampled;
    this.#await(wanted, (index, own) => arrivals.emit(String(index), own)).catch((error) =>
      arrivals.emit('error', error),
    );
    return sampled;
  }

  /** Sleeps only while every batch that it lacks is in a sampler's hands, and then not for long. */
  async #await(wanted: Wanted, onSampled: (index: number, sampled: Sampled) => void): Promise<void> {
    const { version, batches, turn, signal } = wanted;
    const lacking = new Map((await this.#order(wanted)).entries());
    const arrive = (index: number, sampled: Sampled): void => {
      this.#batchSeconds = sampled.seconds;
      lacking.delete(index);
      onSampled(index, sampled);
    };
    await turn();
    for (let waited = stopwatch(); ; ) {
      this.#training.onBatch();
      await this.#gather(lacking, arrive);
      if (lacking.size === 0) return;
      const free = await this.#take([...lacking.values()]);
      if (free === undefined && waited() < PATIENCE * this.#batchSeconds) {
        await sleep(pauseAfter(waited()), undefined, { signal });
        continue;
      }
      const [index, name] = [...lacking].find(([, own]) => own === (free ?? own))!;
      const elapsed = stopwatch();
      const completions = await Promise.all(
        (await policyDecoder(this.#training, version)).decode(batches[index]!, signal),
      );
      arrive(index, await this.#slots.settle(SAMPLED + name, { completions, seconds: elapsed(), bySampler: false }));
      if (free) waited = stopwatch();
    }
  }

  /** Deletes what served the steps up to this one, which is journalled, and the weights before `version`. */
  async release(step: number, version: number): Promise<void> {
    const batches = [...this.#ordered].filter((name) => stepOfBatch(name) <= step);
    const folder = orderFolder(this.#epoch);
    const stale = [...this.#published].filter(([published]) => published < version);
    for (const name of batches) this.#ordered.delete(name);
    for (const [published] of stale) this.#published.delete(published);
    await this.#slots.remove(batches.map((name) => folder + name));
    // Listed, since a slow sampler or an earlier attempt may have left some.
    const sampled = await this.#slots.names(SAMPLED);
    await this.#slots.remove([
      ...batches.map((name) => folder + name + TAKEN),
      ...sampled.filter((name) => stepOfBatch(name.slice(SAMPLED.length)) <= step),
      ...stale.map(([, { name }]) => name),
    ]);
  }

  /** Reads what has arrived. */
  async #gather(lacking: Map<number, string>, arrive: (index: number, sampled: Sampled) => void): Promise<void> {
    const arrived = new Set(await this.#slots.names(SAMPLED));
    await mapConcurrently([...lacking], async ([index, name]) => {
      const sampled = arrived.has(SAMPLED + name) && (await this.#slots.read<Sampled>(SAMPLED + name));
      if (sampled) arrive(index, sampled);
    });
  }

  /** One of these batches that nobody has begun. */
  async #take(names: string[]): Promise<string | undefined> {
    const folder = orderFolder(this.#epoch);
    for (const name of await openBatches(this.#slots, folder)) {
      if (names.includes(name) && (await this.#slots.put(folder + name + TAKEN, {}))) return name;
    }
    return undefined;
  }

  async #publish(version: number): Promise<BlobRef> {
    const known = this.#published.get(version);
    if (known) return known.blob;
    const { attempt, versions } = this.#training;
    const { file } = versions.at(version);
    const [checksum, { size }] = await Promise.all([sha256OfFile(file, attempt.signal), stat(file)]);
    let tries = 0;
    const name = await retryOnOutage(async () => {
      const own = `${attemptFolder(this.#epoch)}weights/${version}-${++tries}.safetensors`;
      await attempt.store.putFile(this.#slots.keyOf(own), file, attempt.signal);
      return own;
    });
    const blob = { key: this.#slots.keyOf(name), sha256: checksum, size };
    this.#published.set(version, { name, blob });
    return blob;
  }
}
