import { rm } from 'node:fs/promises';
import { join } from 'node:path';
import type { Attempt } from '../../attempts/attempt.ts';
import type { Learner, ModelUse } from '../../core/interfaces/engine.ts';
import type { ModelFiles } from '../../core/runs/blob.ts';
import type { MethodStates } from '../../methods/compose.ts';
import { POLICY } from '../policy.ts';
import { WeightsCopy } from './weights-copy.ts';

/** The trained weights, in a local file, and the methods' state after some step. */
export interface Version {
  step: number;
  file: string;
  methods: MethodStates;
}

/** The version that a step collects from: its weights have taken so many steps. */
export const versionFor = (step: number, lag: number): number => Math.max(0, step - 1 - lag);

/** The last few versions of a policy whose sampling runs ahead. Without a lag it keeps none. */
export class Versions {
  readonly start: ModelFiles;
  readonly #attempt: Attempt;
  readonly #learner: Learner;
  readonly #lag: number | undefined;
  readonly #copy: WeightsCopy;
  #kept: Version[] = [];
  #files = 0;

  constructor(attempt: Attempt, learner: Learner, start: ModelFiles, lag: number | undefined) {
    this.start = start;
    this.#attempt = attempt;
    this.#learner = learner;
    this.#lag = lag;
    this.#copy = new WeightsCopy(attempt);
  }

  /** Those before the present one, which a checkpoint must hold. */
  get earlier(): Version[] {
    return this.#kept.slice(0, -1);
  }

  at(step: number): Version {
    return this.#kept.find((version) => version.step === step)!;
  }

  /** Starts again from a checkpoint's. `fetch` makes each one's file. */
  async restore(earlier: (Omit<Version, 'file'> & { fetch(file: string): Promise<void> })[]): Promise<void> {
    await this.#drop(this.#kept.length);
    for (const { step, methods, fetch } of earlier) {
      this.#kept.push({ step, methods, file: this.#newFile() });
      await fetch(this.#kept.at(-1)!.file);
    }
  }

  /** Adds the policy as it is now. */
  async add({ step, methods }: Omit<Version, 'file'>): Promise<void> {
    if (this.#lag === undefined) return;
    const file = this.#newFile();
    await this.#learner.save(POLICY, { weights: file });
    this.#kept.push({ step, methods, file });
    await this.#drop(this.#kept.length - 1 - this.#lag);
  }

  /** The policy itself, unless a later version has been added. */
  async model(step: number): Promise<ModelUse> {
    if (step >= (this.#kept.at(-1)?.step ?? step)) return { name: POLICY };
    const { file } = this.at(step);
    return (await this.#copy.load(this.start, file, async () => file)).use;
  }

  #newFile(): string {
    return join(this.#attempt.scratch, `version-${this.#files++}`);
  }

  async #drop(count: number): Promise<void> {
    for (const { file } of this.#kept.splice(0, Math.max(0, count))) await rm(file, { force: true });
  }
}
