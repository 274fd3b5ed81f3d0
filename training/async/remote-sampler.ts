import { randomInt } from 'node:crypto';
import { createWriteStream } from 'node:fs';
import { rm } from 'node:fs/promises';
import { join } from 'node:path';
import { pipeline } from 'node:stream/promises';
import { setTimeout as sleep } from 'node:timers/promises';
import { stopwatch } from '../../attempts/save-timer.ts';
import type { Workspace } from '../../attempts/workspace.ts';
import { DamagedError } from '../../core/errors.ts';
import type { BlobRef } from '../../core/runs/blob.ts';
import type { AssistJob } from '../../core/temporal/job.ts';
import { sha256OfFile } from '../../infra/files.ts';
import { unlessDamaged } from '../../store/blobs.ts';
import type { Mailbox } from '../../store/mailbox.ts';
import {
  type BatchRequest,
  openBatches,
  pollInterval,
  requestFolder,
  SAMPLED,
  type Sampled,
  stepOfBatch,
  TAKEN,
} from './protocol.ts';
import { WeightsCopy } from './versions.ts';

/** A sampler's activity ends after this long, or this long without work, so that other stages get to use the worker. */
const [MAX_SECONDS, MAX_IDLE_SECONDS] = [600, 60];

/** Decodes the batches that a trainer has requested. Which sampler does which batch changes no result. */
export class RemoteSampler {
  readonly #workspace: Workspace;
  readonly #mailbox: Mailbox;
  readonly #copy: WeightsCopy;

  constructor(workspace: Workspace, mailbox: Mailbox) {
    this.#workspace = workspace;
    this.#mailbox = mailbox;
    this.#copy = new WeightsCopy(workspace);
  }

  async serve({ epoch }: AssistJob): Promise<void> {
    const { signal, progress } = this.#workspace;
    const [age, folder] = [stopwatch(), requestFolder(epoch)];
    let batchSeconds = 0;
    for (let idle = stopwatch(); age() < MAX_SECONDS && idle() < MAX_IDLE_SECONDS; ) {
      const batch = await this.#next(folder);
      if (batch === undefined) {
        progress({ doing: 'waiting for the trainer' });
        await sleep(pollInterval(idle() + batchSeconds / 2), undefined, { signal });
      } else if (await this.#mailbox.put(folder + batch + TAKEN, {})) {
        progress({ doing: 'sampling for step', step: stepOfBatch(batch) });
        const elapsed = stopwatch();
        await this.#sample(folder, batch);
        batchSeconds = elapsed();
        idle = stopwatch();
      }
    }
  }

  /** A random batch of the earliest step, so that samplers seldom compete for the same one. */
  async #next(folder: string): Promise<string | undefined> {
    const open = await openBatches(this.#mailbox, folder);
    const earliest = open.filter((name) => stepOfBatch(name) === stepOfBatch(open[0]!));
    return earliest.length > 0 ? earliest[randomInt(earliest.length)] : undefined;
  }

  /** The request or its weights may be gone, if the trainer has moved on. */
  async #sample(folder: string, batch: string): Promise<void> {
    const { signal, keepAlive } = this.#workspace;
    const request = await this.#mailbox.read<BatchRequest>(folder + batch);
    if (!request) return void (await this.#mailbox.remove([folder + batch + TAKEN]));
    const { start, weights } = request;
    const elapsed = stopwatch();
    const copy = await unlessDamaged(this.#copy.load(start, weights.sha256, () => this.#download(weights)));
    if (!copy) return;
    const call = { models: [copy.use], requests: request.requests, onProgress: keepAlive };
    const completions = await copy.engine.sampler.sample(call, signal);
    const sampled: Sampled = { completions, seconds: elapsed(), bySampler: true };
    await this.#mailbox.put(SAMPLED + batch, sampled);
  }

  /** Overwrites the previous version. The store's file cache would keep every version until this process exits. */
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
