import { symlink } from 'node:fs/promises';
import { join } from 'node:path';
import type { Engine, OpenOptions, SampleCall } from '../core/interfaces/engine.ts';
import { canonicalJson } from '../core/json.ts';
import type { ModelFiles } from '../core/runs/blob.ts';
import { chatFor, type Plan, type StageSettings, sourcesOf } from '../core/runs/plan.ts';
import { type StoredModel, WEIGHTS_FILE, withoutWeights } from '../core/runs/stored-model.ts';
import type { ChatFormat } from '../core/text/chat-format.ts';
import { datasetOf, type Task } from '../core/text/task.ts';
import { sha256 } from '../infra/files.ts';
import { loadChatFormat } from '../models/chat/chat.ts';
import { readOutline } from '../models/outline.ts';
import type { ModelLinks } from '../store/model-links.ts';

/** A model's chat format and context length, for the tasks of one dataset. */
export interface ModelText {
  /** The longest sequence that the model can hold. */
  context: number;
  chat(task: Task): ChatFormat;
}

/** Tells another worker which frozen model to load: one stored model, or several whose logits are summed by weight. */
export type ModelAddress = (Pick<StoredModel, 'files' | 'sha256'> & { weight?: number })[];

/** A frozen model that is loaded on first use: a resumed stage may find all of its answers committed. */
export interface FrozenModel {
  /** Identifies the weights: models with the same weights have the same id. */
  id: string;
  /** Config and tokenizer. */
  files: ModelFiles;
  address: ModelAddress;
  load(): Promise<{ engine: Engine; models: SampleCall['models'] }>;
  close(): Promise<void>;
}

export function storedModel(files: ModelFiles, like: Pick<StoredModel, 'baseName' | 'chat'>): StoredModel {
  const weights = Object.keys(files)
    .filter((name) => name.endsWith('.safetensors'))
    .sort();
  const checksums = weights.map((name) => files[name]!.sha256);
  const checksum = checksums.length === 1 ? checksums[0]! : sha256(checksums.join('\n'));
  return { files, sha256: checksum, baseName: like.baseName, chat: like.chat };
}

/** Samples from a weighted sum of the logits of models that share a tokenizer. */
export function mixtureOf(parts: { model: FrozenModel; weight: number }[]): FrozenModel {
  return {
    id: parts.map(({ model, weight }) => `${weight} x ${model.id}`).join(' + '),
    files: parts.at(-1)!.model.files,
    address: parts.flatMap(({ model, weight }) => model.address.map((stored) => ({ ...stored, weight }))),
    async load() {
      const loaded = [];
      for (const { model, weight } of parts) loaded.push({ ...(await model.load()), weight });
      const models = loaded.flatMap(({ models, weight }) => models.map((use) => ({ ...use, weight })));
      return { engine: loaded[0]!.engine, models };
    },
    async close() {
      for (const { model } of parts) await model.close();
    },
  };
}

/** Opens stored models on an engine, which is started when the first model needs it. */
export class ModelLoader {
  readonly #startEngine: () => Promise<Engine>;
  readonly #links: ModelLinks;
  readonly #signal: AbortSignal;
  /** How to get the folder of each model that is not in the store, by checksum. */
  readonly #localFolders = new Map<string, () => Promise<string>>();
  /** Includes models that are still opening, since concurrent batches ask for the same one. */
  readonly #open = new Map<string, Promise<Engine>>();
  #engine?: Promise<Engine>;

  constructor(startEngine: () => Promise<Engine>, links: ModelLinks, signal: AbortSignal) {
    this.#startEngine = startEngine;
    this.#links = links;
    this.#signal = signal;
  }

  folder(files: ModelFiles): Promise<string> {
    return this.#links.folder(files, this.#signal);
  }

  /** A model folder made of a local file of full weights and another model's config and tokenizer. */
  async folderAround(weights: string, like: ModelFiles): Promise<string> {
    const folder = await this.folder(withoutWeights(like));
    await symlink(weights, join(folder, WEIGHTS_FILE));
    return folder;
  }

  open(name: string, options: OpenOptions): Promise<Engine> {
    return this.#opening(name, async () => options);
  }

  #opening(name: string, options: () => Promise<OpenOptions>): Promise<Engine> {
    const opened = options().then(async (resolved) => {
      this.#engine ??= this.#startEngine();
      const engine = await this.#engine;
      await engine.open(name, resolved, this.#signal);
      return engine;
    });
    this.#open.set(name, opened);
    opened.catch(() => this.#open.delete(name));
    return opened;
  }

  frozen(model: Pick<StoredModel, 'files' | 'sha256'>, localFolder?: () => Promise<string>): FrozenModel {
    if (localFolder) this.#localFolders.set(model.sha256, localFolder);
    const folder = this.#localFolders.get(model.sha256) ?? (() => this.folder(model.files));
    const name = `frozen-${model.sha256}`;
    return {
      id: model.sha256,
      files: model.files,
      address: [{ files: model.files, sha256: model.sha256 }],
      load: async () => {
        const engine = await (this.#open.get(name) ?? this.#opening(name, async () => ({ folder: await folder() })));
        return { engine, models: [{ name }] };
      },
      close: () => this.#close(name),
    };
  }

  at(address: ModelAddress): FrozenModel {
    if (address[0]!.weight === undefined) return this.frozen(address[0]!);
    return mixtureOf(address.map((part) => ({ model: this.frozen(part), weight: part.weight! })));
  }

  async close(): Promise<void> {
    for (const name of this.#open.keys()) await this.#close(name);
  }

  async #close(name: string): Promise<void> {
    const opened = this.#open.get(name)?.catch(() => undefined);
    this.#open.delete(name);
    await (await opened)?.close(name);
  }
}

/** Adds the chat formats, which depend on the recipe's settings as well as on the model. */
export class StageModels extends ModelLoader {
  readonly #plan: Plan;
  readonly #textFolders = new Map<string, string>();
  readonly #texts = new Map<string, ModelText>();

  constructor(plan: Plan, ...loader: ConstructorParameters<typeof ModelLoader>) {
    super(...loader);
    this.#plan = plan;
  }

  async text(files: ModelFiles, settings: StageSettings, dataset: string): Promise<ModelText> {
    const folder = await this.textFolder(files);
    const key = canonicalJson([folder, dataset, 'chat' in settings && settings.chat]);
    if (this.#texts.has(key)) return this.#texts.get(key)!;
    const formats = new Map<string, ChatFormat>();
    for (const source of sourcesOf(this.#plan, dataset)) {
      formats.set(source, await loadChatFormat(folder, chatFor(this.#plan, settings, source)));
    }
    const { context } = await readOutline(folder);
    this.#texts.set(key, { context, chat: (task) => formats.get(datasetOf(task, dataset))! });
    return this.#texts.get(key)!;
  }

  /** The model without its weights. Models of one lineage share the folder, and so one loaded tokenizer. */
  async textFolder(files: ModelFiles): Promise<string> {
    const key = canonicalJson(withoutWeights(files));
    if (!this.#textFolders.has(key)) this.#textFolders.set(key, await this.folder(withoutWeights(files)));
    return this.#textFolders.get(key)!;
  }
}
