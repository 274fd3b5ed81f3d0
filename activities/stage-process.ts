import { type ChildProcess, fork } from 'node:child_process';
import type { Ended, FromProcess, ProcessSettings, ToProcess, Work } from '../attempts/messages.ts';
import type { Progress } from '../core/runs/progress.ts';
import { ownProgram } from '../infra/own-modules.ts';
import { memoryKills, offerToKernel, soundsLikeOutOfMemory } from './memory.ts';

const LONGEST_REUSE_SECONDS = 3600;
const DISMISSAL_SECONDS = 2;
const OUTPUT_KEPT = 4000;
/** One a second. Freeing a large process takes the kernel a while. */
const KILL_COUNTS_KEPT = 30;

/** The process ended without saying how its work went. */
export interface Died {
  type: 'died';
  how: string;
  /** From outside, as a machine that goes away does it. */
  killed: boolean;
  outOfMemory: boolean;
  output: string;
}

/** One forked attempt, or a run of shards of one stage. It exits when this worker does. */
export class StageProcess {
  readonly #ended: Promise<Ended | Died>;
  readonly #child: ChildProcess;
  readonly #started = performance.now();
  #listener?: { onProgress(progress: Progress): void; onIdle(): void };
  #killedByUs = false;
  #wasStopped = false;

  constructor(work: Work, env: Record<string, string>) {
    // Only a recent kill can have been this process's: an earlier one may have taken a verifier.
    const killsBefore = [memoryKills()];
    const counting = setInterval(() => killsBefore.push(memoryKills()) > KILL_COUNTS_KEPT && killsBefore.shift(), 1000);
    const { file, execArgv } = ownProgram('attempts/process');
    this.#child = fork(file, [work.kind === 'plan' ? 'plan' : work.job.stage], {
      execArgv,
      env: { ...process.env, ...env },
      stdio: ['ignore', 'pipe', 'pipe', 'ipc'],
    });
    if (this.#child.pid !== undefined) void offerToKernel(this.#child.pid);
    let output = '';
    let said: Ended | undefined;
    for (const stream of [this.#child.stdout, this.#child.stderr]) {
      stream?.on('data', (chunk: Buffer) => {
        output = (output + chunk).slice(-OUTPUT_KEPT);
        process.stderr.write(chunk);
      });
    }
    this.#child.on('message', (message: FromProcess) => {
      if (message.type === 'progress') this.#listener?.onProgress(message.progress);
      else if (message.type === 'idle') this.#listener?.onIdle();
      else said = message;
    });
    this.#ended = this.#exit().then(async (how) => {
      clearInterval(counting);
      if (said) return said;
      const byKernel = how === 'SIGKILL' && !this.#killedByUs && (await memoryKills()) > (await killsBefore[0]!);
      const killed = ['SIGKILL', 'SIGTERM', 'SIGINT', 'SIGHUP'].includes(how);
      return { type: 'died', how, killed, outOfMemory: byKernel || (!killed && soundsLikeOutOfMemory(output)), output };
    });
  }

  get ageSeconds(): number {
    return (performance.now() - this.#started) / 1000;
  }

  get isReusable(): boolean {
    return this.#child.connected && !this.#wasStopped && this.ageSeconds < LONGEST_REUSE_SECONDS;
  }

  /** `idle` means that the work is done, and that the process waits for more. */
  perform(
    work: Work,
    settings: ProcessSettings,
    onProgress: (progress: Progress) => void,
  ): Promise<Ended | Died | { type: 'idle' }> {
    return new Promise((resolve) => {
      this.#listener = { onProgress, onIdle: () => resolve({ type: 'idle' }) };
      void this.#ended.then(resolve);
      this.#send({ type: 'start', work, settings });
    });
  }

  /** Ends one that is idle. */
  async dismiss(): Promise<void> {
    this.stop(DISMISSAL_SECONDS);
    await this.#ended;
  }

  /** Asks it to commit what fits and stop, and kills it when the time is up. */
  stop(seconds: number): void {
    this.#wasStopped = true;
    this.#send({ type: 'stop', deadline: Date.now() + seconds * 1000 });
    const timer = setTimeout(() => this.kill(), seconds * 1000);
    void this.#ended.then(() => clearTimeout(timer));
  }

  kill(): void {
    this.#killedByUs = true;
    this.#child.kill('SIGKILL');
  }

  /** Waits for its last messages, but only briefly: a process that it started may still hold its pipes. */
  #exit(): Promise<string> {
    return new Promise((resolve) => {
      const settle = (code: number | null, signal: string | null): void => resolve(signal ?? `exit code ${code}`);
      this.#child.once('close', settle);
      this.#child.once('exit', (code, signal) => setTimeout(settle, 500, code, signal).unref());
      this.#child.on('error', (error) => this.#child.pid === undefined && resolve(error.message));
    });
  }

  /** A process that has died cannot be told anything, and its exit says the rest. */
  #send(message: ToProcess): void {
    this.#child.send?.(message, () => {});
  }
}
