import { stat } from 'node:fs/promises';
import { FencedError } from '../../core/errors.ts';
import type { BlobRef } from '../../core/runs/blob.ts';
import type { Epoch, Learned, LogState, StageAddress, StageEvent, StageRecord } from '../../core/runs/records.ts';
import { sha256, sha256OfFile } from '../../infra/files.ts';
import { blobKey, stagePrefix } from '../keys.ts';
import { retryOnOutage } from '../retry.ts';
import type { Store } from '../store.ts';
import { type CommitLog, seal } from './commit-log.ts';
import { applyRecord, readLogState, stageLog } from './log-state.ts';

const isLater = (a: Epoch, b: Epoch): boolean => a[0] > b[0] || (a[0] === b[0] && a[1] > b[1]);

/** The right to write a stage. Temporal gives no mutual exclusion, so it lasts until another record takes a number. */
export class Claim {
  readonly store: Store;
  readonly address: StageAddress;
  readonly log: CommitLog<StageRecord>;
  /** Keys that this attempt wrote and that none of its records names. */
  readonly unnamed = new Set<string>();
  #state: LogState;
  #length: number;
  #blobs = 0;
  #learned: Learned[] = [];
  #writing: Promise<void> = Promise.resolve();

  private constructor(store: Store, address: StageAddress, state: LogState, length: number) {
    this.store = store;
    this.address = address;
    this.log = stageLog(store, address);
    this.#state = state;
    this.#length = length;
  }

  /** Undefined if the stage has its result already. A higher epoch refuses the claim. */
  static async take(
    store: Store,
    address: StageAddress,
    event: StageEvent & { type: 'claim' },
  ): Promise<Claim | undefined> {
    const log = stageLog(store, address);
    let { state, length } = await readLogState(log);
    const record = seal(event);
    for (;;) {
      if (state.outcome) return undefined;
      if (state.claim && isLater(state.claim.epoch, event.epoch)) {
        throw new FencedError(`A later attempt holds the stage ${address.stage}.`);
      }
      const number = ++length;
      if (await log.put(number, record))
        return new Claim(store, address, applyRecord(state, { ...record, number }), number);
      const winner = await log.read(number);
      if (winner) state = applyRecord(state, winner);
    }
  }

  get state(): LogState {
    return this.#state;
  }

  /** Whether some attempt at this stage wrote the blob. */
  owns(blob: BlobRef): boolean {
    return blob.key.startsWith(stagePrefix(this.address));
  }

  /** Sends what an update measured along with the next record, which spares a write per step. */
  attach(learned: Learned): void {
    this.#learned.push(learned);
  }

  /**
   * Appends the record, and only then deletes what it drops. After one failure every later commit fails too.
   * A record that sums up the log is given as a function, since other commits may be ahead of it.
   */
  commit(given: StageRecord | (() => StageRecord)): Promise<void> {
    this.#writing = this.#writing.then(async () => {
      const body = typeof given === 'function' ? given() : given;
      const learned = this.#learned.length > 0 ? this.#learned.splice(0) : undefined;
      const [record, number] = [seal({ ...body, learned }), this.#length + 1];
      if (!(await this.log.put(number, record))) {
        throw new FencedError(`Another attempt has taken over the stage ${this.address.stage}.`);
      }
      this.#length = number;
      for (const key of body.adds ?? []) this.unnamed.delete(key);
      this.#state = applyRecord(this.#state, { ...record, number });
      // A delete that fails leaves only garbage, which gc finds.
      await Promise.allSettled((body.drops ?? []).map((key) => this.store.delete(key)));
    });
    return this.#writing;
  }

  saveBytes(name: string, body: Uint8Array): Promise<BlobRef> {
    return retryOnOutage(async () => {
      const key = this.#newKey(name);
      await this.store.putIfAbsent(key, body);
      return { key, sha256: sha256(body), size: body.length };
    });
  }

  async saveFile(name: string, file: string, signal?: AbortSignal): Promise<BlobRef> {
    const [checksum, { size }] = await Promise.all([sha256OfFile(file, signal), stat(file)]);
    return retryOnOutage(async () => {
      const key = this.#newKey(name);
      await this.store.putFile(key, file, signal);
      return { key, sha256: checksum, size };
    });
  }

  /** Each try has its own key, so that none depends on what an unclear one left behind. */
  #newKey(name: string): string {
    const key = blobKey(this.address, this.#state.claim!.number, ++this.#blobs, name);
    this.unnamed.add(key);
    return key;
  }
}
