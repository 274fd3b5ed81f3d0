import type { Workspace } from '../../attempts/workspace.ts';
import type { Engine, ModelUse } from '../../core/interfaces/engine.ts';
import type { ModelFiles } from '../../core/runs/blob.ts';
import { loraOf } from '../policy.ts';

const COPY = 'published';

/** The policy as it was at some step. It is opened as the policy is, so that equal weights give equal samples. */
export class WeightsCopy {
  readonly #workspace: Workspace;
  #engine?: Engine;
  #loaded?: string;

  constructor(workspace: Workspace) {
    this.#workspace = workspace;
  }

  /** `file` is asked for only if other weights than those of `id` are loaded. */
  async load(start: ModelFiles, id: string, file: () => Promise<string>): Promise<{ engine: Engine; use: ModelUse }> {
    const { models, signal } = this.#workspace;
    this.#engine ??= await models.open(COPY, {
      folder: await models.folder(start),
      train: { lora: loraOf(this.#workspace) },
    });
    if (this.#loaded !== id) {
      this.#loaded = undefined;
      await this.#engine.learner.load(COPY, { weights: await file() }, signal);
      this.#loaded = id;
    }
    return { engine: this.#engine, use: { name: COPY } };
  }
}
