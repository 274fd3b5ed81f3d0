import { randomInt } from 'node:crypto';
import { createWriteStream } from 'node:fs';
import { rm } from 'node:fs/promises';
import { join } from 'node:path';
import { pipeline } from 'node:stream/promises';
import { setTimeout as sleep } from 'node:timers/promises';
import { stopwatch } from '../../attempts/pace.ts';
import type { Workspace } from '../../attempts/workspace.ts';
import { DamagedError } from '../../core/errors.ts';
import type { BlobRef } from '../../core/runs/blob.ts';
import type { AssistJob } from '../../core/temporal/job.ts';
import { sha256OfFile } from '../../infra/files.ts';
import { unlessDamaged } from '../../store/blobs.ts';
import type { Mailbox } from '../../store/mailbox.ts';
import {
  openBatches,
  orderFolder,
  pauseAfter,
  SAMPLED,
  type Sampled,
  type SampleOrder,
  stepOfBatch,
  TAKEN,
} from './orders.ts';
import { WeightsCopy } from './weights-copy.ts';

/** Then it goes to the back of its task queue, so that other stages get their turn. */
const [TURN_SECONDS, IDLE_SECONDS] = [600, 60];

/** Decodes the batches that a trainer has ordered. Which sampler does which batch changes no result. */
export class SamplingWorker {
  readonly #workspace: Workspace;
  readonly #slots: Mailbox;
  readonly #copy: WeightsCopy;

  constructor(workspace: Workspace, slots: Mailbox) {
    this.#workspace = workspace;
    this.#slots = slots;
    this.#copy = new WeightsCopy(workspace);
  }

  async serve({ epoch }: AssistJob): Promise<void> {
    const { signal, progress } = this.#workspace;
    const [age, folder] = [stopwatch(), orderFolder(epoch)];
    let batchSeconds = 0;
    for (let idle = stopwatch(); age() < TURN_SECONDS && idle() < IDLE_SECONDS; ) {
      const batch = await this.#next(folder);
      if (batch === undefined) {
        progress({ doing: 'waiting for the trainer' });
        await sleep(pauseAfter(idle() + batchSeconds / 2), undefined, { signal });
      } else if (await this.#slots.put(folder + batch + TAKEN, {})) {
        progress({ doing: 'sampling for step', step: stepOfBatch(batch) });
        const elapsed = stopwatch();
        await this.#sample(folder, batch);
        batchSeconds = elapsed();
        idle = stopwatch();
      }
    }
  }

  /** One of the earliest step's, at random, so that samplers seldom want the same. */
  async #next(folder: string): Promise<string | undefined> {
    const open = await openBatches(this.#slots, folder);
    const earliest = open.filter((name) => stepOfBatch(name) === stepOfBatch(open[0]!));
    return earliest.length > 0 ? earliest[randomInt(earliest.length)] : undefined;
  }

  /** The order or its weights may be gone, if the trainer has moved on. */
  async #sample(folder: string, batch: string): Promise<void> {
    const { signal, keepAlive } = this.#workspace;
    const order = await this.#slots.read<SampleOrder>(folder + batch);
    if (!order) return void (await this.#slots.remove([folder + batch + TAKEN]));
    const { start, weights } = order;
    const elapsed = stopwatch();
    const copy = await unlessDamaged(this.#copy.load(start, weights.sha256, () => this.#download(weights)));
    if (!copy) return;
    const call = { models: [copy.use], requests: order.requests, onProgress: keepAlive };
    const completions = await copy.engine.sampler.sample(call, signal);
    const sampled: Sampled = { completions, seconds: elapsed(), bySampler: true };
    await this.#slots.put(SAMPLED + batch, sampled);
  }

  /** Over the last version. The store's cache would keep every one for as long as this process lives. */
  async #download({ key, sha256 }: BlobRef): Promise<string> {
    const { store, scratch, signal } = this.#workspace;
    const file = join(scratch, 'published.safetensors');
    await rm(file, { force: true });
    const content = await store.read(key);
    if (content) await pipeline(content, createWriteStream(file), { signal });
    if (content && (await sha256OfFile(file, signal)) === sha256) return file;
    throw new DamagedError(`${key} is gone or damaged.`);
  }
}
