import type { Work } from '../attempts/messages.ts';
import type { StageProcess } from './stage-process.ts';

const IDLE_SECONDS = 10;

/** Work with the same key can share a process, and so a loaded model. Only shards and samplers have a key. */
const keyOf = (work: Work): string | undefined =>
  work.kind === 'shard' || work.kind === 'sampler'
    ? JSON.stringify([work.job.run, work.job.stage, work.job.epoch[0]])
    : undefined;

/** The process of a compute worker's last shard or sampler, kept for a moment in case the next is of the same stage. */
export class WarmProcess {
  #kept?: { key: string; process: StageProcess; timer: NodeJS.Timeout };

  keep(work: Work, process: StageProcess): void {
    const key = keyOf(work);
    if (key !== undefined) this.#kept = { key, process, timer: setTimeout(() => this.end(), IDLE_SECONDS * 1000) };
  }

  /** Returns the kept process if this work can reuse it. Otherwise ends it, since it may hold the GPU's memory. */
  async take(work: Work): Promise<StageProcess | undefined> {
    const kept = this.#kept;
    if (!kept || kept.key !== keyOf(work) || !kept.process.isReusable) return void (await this.end());
    clearTimeout(kept.timer);
    this.#kept = undefined;
    return kept.process;
  }

  async end(): Promise<void> {
    clearTimeout(this.#kept?.timer);
    await this.#kept?.process.dismiss();
  }
}
