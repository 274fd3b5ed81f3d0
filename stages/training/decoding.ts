/** Where a step's decode batches are computed. */
import { stat } from 'node:fs/promises';
import { setTimeout as sleep } from 'node:timers/promises';
import type { BlobRef } from '../../core/blob.ts';
import type { Completion, SampleRequest } from '../../core/engine.ts';
import type { StepContext } from '../../core/method.ts';
import type { Epoch } from '../../core/records.ts';
import { mean } from '../../core/statistics.ts';
import { sha256, sha256OfFile } from '../../infra/files.ts';
import { patiently } from '../../infra/store/patience.ts';
import { inWaves, type Slots } from '../../infra/store/slots.ts';
import { stopwatch } from '../attempt/pace.ts';
import {
  AHEAD,
  attemptFolder,
  batchName,
  isFromBefore,
  openBatches,
  orderFolder,
  pauseAfter,
  presenceSlot,
  SAMPLED,
  type Sampled,
  type SampleOrder,
  stepOfBatch,
  TAKEN,
} from './orders.ts';
import type { Training } from './training.ts';

/** The completions of each request of each batch, under the weights that the step collects from. */
export type Decode = (batches: SampleRequest[][]) => Promise<Completion[][][]>;

type Decoding = Pick<Training, 'attempt' | 'engine' | 'versions' | 'onBatch'>;

/** A batch that a sampler has begun is waited for so many times as long as the last one took. */
const PATIENCE = 2;

/** Each batch is a part, so that a step longer than a worker's life still gets done. */
export function decodeHere({ attempt, engine, versions, onBatch }: Decoding, version: number): Decode {
  return async (batches) => {
    const decoded = [];
    for (const requests of batches) {
      onBatch();
      const sample = async (): Promise<Completion[][]> =>
        engine.sample({ models: [await versions.model(version)], requests }, attempt.signal);
      decoded.push(await attempt.parts.once(`sample ${version} ${sha256(JSON.stringify(requests))}`, sample));
    }
    return decoded;
  };
}

/** Where samplers may help, the step's metrics get the share of its batches that they did. */
export function decodeStep(training: Training, { step, measure }: StepContext, version: number): Decode {
  const { shared } = training;
  if (!shared) return decodeHere(training, version);
  const helped: number[] = [];
  return async (batches) => {
    const sampled = await shared.decode(step, version, batches);
    helped.push(...sampled.map(({ bySampler }) => Number(bySampler)));
    measure('samplerShare', mean(helped));
    return sampled.map(({ completions }) => completions);
  };
}

/** The trainer's side of sampling ahead: it publishes weights and orders, and does itself what no sampler does. */
export class SharedDecoding {
  readonly #training: Decoding;
  readonly #slots: Slots;
  readonly #epoch: Epoch;
  readonly #published = new Map<number, { name: string; blob: BlobRef }>();
  readonly #ordered = new Set<string>();
  #batchSeconds = 0;

  private constructor(training: Decoding, slots: Slots) {
    this.#training = training;
    this.#slots = slots;
    this.#epoch = training.attempt.claim.state.claim!.epoch;
  }

  /** Earlier attempts' samples stay, since their names hash their weights. Their orders and weights go. */
  static async open(training: Decoding, slots: Slots): Promise<SharedDecoding> {
    const shared = new SharedDecoding(training, slots);
    await slots.remove((await slots.names(AHEAD)).filter((name) => isFromBefore(name, shared.#epoch)));
    await slots.put(presenceSlot(shared.#epoch), {});
    return shared;
  }

  /** Returns the batches' names. */
  async order(step: number, version: number, batches: SampleRequest[][]): Promise<string[]> {
    const weights = await this.#publish(version);
    return inWaves(batches, async (requests) => {
      const name = batchName(step, sha256(JSON.stringify([weights.sha256, requests])));
      if (this.#ordered.has(name)) return name;
      this.#ordered.add(name);
      const order: SampleOrder = { start: this.#training.versions.start, weights, requests };
      if (!(await this.#slots.read(SAMPLED + name))) await this.#slots.put(orderFolder(this.#epoch) + name, order);
      return name;
    });
  }

  /** Sleeps only while every batch that it lacks is in a sampler's hands, and then not for long. */
  async decode(step: number, version: number, batches: SampleRequest[][]): Promise<Sampled[]> {
    const { attempt, onBatch } = this.#training;
    const names = await this.order(step, version, batches);
    const found = new Map<string, Sampled>();
    for (let waited = stopwatch(); ; ) {
      onBatch();
      const lacking = await this.#gather(names, found);
      if (lacking.length === 0) return names.map((name) => found.get(name)!);
      const free = await this.#take(lacking);
      const own = free ?? (waited() >= PATIENCE * this.#batchSeconds ? lacking[0] : undefined);
      if (own === undefined) {
        await sleep(pauseAfter(waited()), undefined, { signal: attempt.signal });
        continue;
      }
      const elapsed = stopwatch();
      const completions = (await decodeHere(this.#training, version)([batches[names.indexOf(own)]!]))[0]!;
      this.#batchSeconds = elapsed();
      found.set(own, await this.#slots.settle(SAMPLED + own, { completions, seconds: elapsed(), bySampler: false }));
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

  /** Reads what has arrived, and returns the names that have not. */
  async #gather(names: string[], found: Map<string, Sampled>): Promise<string[]> {
    const arrived = new Set(await this.#slots.names(SAMPLED));
    await inWaves(names, async (name) => {
      const sampled =
        !found.has(name) && arrived.has(SAMPLED + name) && (await this.#slots.read<Sampled>(SAMPLED + name));
      if (!sampled) return;
      found.set(name, sampled);
      this.#batchSeconds = sampled.seconds;
    });
    return names.filter((name) => !found.has(name));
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
    const name = await patiently(async () => {
      const own = `${attemptFolder(this.#epoch)}weights/${version}-${++tries}.safetensors`;
      await attempt.store.putFile(this.#slots.keyOf(own), file, attempt.signal);
      return own;
    });
    const blob = { key: this.#slots.keyOf(name), sha256: checksum, size };
    this.#published.set(version, { name, blob });
    return blob;
  }
}
