import { mkdtemp, symlink } from 'node:fs/promises';
import { join } from 'node:path';
import type { ModelFiles } from '../core/runs/blob.ts';
import type { Store } from './store.ts';

/** Presents stored models as Hugging Face folders of symbolic links. A file shared by several is verified only once. */
export class ModelLinks {
  readonly #store: Store;
  readonly #scratch: string;
  readonly #verified = new Map<string, string>();

  constructor(store: Store, scratch: string) {
    this.#store = store;
    this.#scratch = scratch;
  }

  async folder(files: ModelFiles, signal?: AbortSignal): Promise<string> {
    const folder = await mkdtemp(join(this.#scratch, 'model-'));
    for (const [name, { key, sha256 }] of Object.entries(files)) {
      if (!this.#verified.has(key)) this.#verified.set(key, await this.#store.localFile(key, sha256, signal));
      await symlink(this.#verified.get(key)!, join(folder, name));
    }
    return folder;
  }
}
