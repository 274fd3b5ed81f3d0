import { gunzipSync } from 'node:zlib';
import { InputError } from '../core/errors.ts';
import type { Ask } from '../core/interfaces/endpoint.ts';
import type { Verdict } from '../core/interfaces/verifier.ts';
import { canonicalJson } from '../core/json.ts';
import type { PinnedDataset } from '../core/recipe/dataset-spec.ts';
import { type Plan, type PlannedStage, type ProblemSet, sourcesOf } from '../core/runs/plan.ts';
import type { StageOutput } from '../core/runs/records.ts';
import { datasetOf, type Task, validationTasks } from '../core/text/task.ts';
import { type BadRow, readTasks } from '../datasets/read.ts';
import { sha256 } from '../infra/files.ts';
import { verifyEpisodes } from '../sampling/episodes/grading.ts';
import { readBlob } from '../store/blobs.ts';
import type { Store } from '../store/store.ts';
import { withoutFormat } from '../verifiers/audit.ts';
import { JudgedPool } from '../verifiers/judged-pool.ts';
import type { Endpoints } from './endpoints/endpoints.ts';
import { gradable } from './gradable.ts';

interface Surroundings {
  store: Store;
  plan: Plan;
  stage: PlannedStage;
  inputs: Readonly<Record<string, StageOutput>>;
  plugins: readonly string[];
  signal: AbortSignal;
  endpoints?: Endpoints;
  warn(message: string): void;
}

/** A plan of the first release took a table's quotes and numbers as they came, and a stored run cannot add the keys. */
function plannedDataset({ datasets, resultsVersion }: Plan, name: string): PinnedDataset {
  const dataset = datasets[name]!;
  if (resultsVersion !== undefined) return dataset;
  return { ...dataset, spec: { decimal: '.', quoting: 'standard', ...dataset.spec } };
}

export interface GradedCase {
  task: Task;
  response: string;
}

/** A stage's tasks, and the verifiers and endpoints that grade them. */
export class StageData {
  /** Changes when a retry brings a fixed plug-in or endpoint, so that verdicts not yet used are not taken from the broken one. */
  readonly version: string;
  readonly #around: Surroundings;
  readonly #pool: JudgedPool;

  constructor(around: Surroundings) {
    const { plugins, endpoints = {} } = around.stage;
    const mended = Object.values(endpoints).flatMap(({ id, mended }) => (mended ? id : []));
    this.version = sha256(canonicalJson(plugins) + mended.join()).slice(0, 12);
    this.#around = around;
    this.#pool = new JudgedPool(around.plugins, this.ask);
  }

  /** Asks one of the endpoints that the plan pinned for the stage. */
  readonly ask: Ask = (name, question) => this.#around.endpoints!.ask(name, question);

  /** How many questions those endpoints take at once. */
  get concurrency(): number {
    return this.#around.endpoints?.concurrency ?? 0;
  }

  /** What the curate stage before this one kept, or else the dataset's source. */
  async *stream(name: string, onBadRow?: (row: BadRow) => void): AsyncIterable<Task> {
    const { store, plan, stage, inputs, plugins, signal } = this.#around;
    const curator = stage.data[name];
    if (!curator) return yield* readTasks(plannedDataset(plan, name), { plugins, signal, onBadRow });
    for (const shard of inputs[curator]!.data!.kept) {
      signal.throwIfAborted();
      const lines = gunzipSync(await readBlob(store, shard))
        .toString()
        .split('\n');
      for (const line of lines) if (line) yield JSON.parse(line);
    }
  }

  async tasks(name: string, split: ProblemSet['split']): Promise<Task[]> {
    const { plan, warn } = this.#around;
    const all: Task[] = [];
    const bad: BadRow[] = [];
    for await (const task of this.stream(name, (row) => bad.push(row))) all.push(task);
    const held = validationTasks(all, (task) => plan.datasets[datasetOf(task, name)]!.spec.validation ?? 0);
    const tasks = all.filter((task) => split === 'all' || held.has(task) === (split === 'validation'));
    if (bad[0])
      warn(`${bad.length} bad rows of ${name} were set aside. The first is ${bad[0].place}: ${bad[0].reason}`);
    if (tasks.length > 0) return tasks;
    const keys = sourcesOf(plan, name).map((source) => `datasets.${source}.validation`);
    const fix = split === 'all' ? 'See what curation dropped.' : `Change ${keys.join(' or ')}, or add data.`;
    throw new InputError(`The dataset ${name} has no ${split === 'all' ? '' : `${split} `}tasks left. ${fix}`);
  }

  /** Each problem once, so that an interval counts problems and not repeated rows. */
  async problems({ dataset, split, limit }: ProblemSet): Promise<Task[]> {
    const all = await this.tasks(dataset, split);
    const tasks = gradable(all, dataset, this.#around.plan);
    if (tasks.length < all.length)
      this.#around.warn(`${all.length - tasks.length} problems of ${dataset} have no answer, and are not scored.`);
    const distinct = new Map<string, Task>();
    for (const task of tasks) {
      const key = canonicalJson([task.prompt, task.hidden ?? task.answer]);
      if (!distinct.has(key)) distinct.set(key, task);
    }
    return [...distinct.values()].slice(0, limit);
  }

  /** With `asIs`, a response of an episode's dataset is the text to verify, and no transcript. */
  async verify(
    name: string,
    cases: GradedCase[],
    { ignoreFormat = false, asIs = false, signal = this.#around.signal } = {},
  ): Promise<Verdict[]> {
    const { plan, plugins } = this.#around;
    const verdicts: Verdict[] = [];
    for (const source of new Set(cases.map(({ task }) => datasetOf(task, name)))) {
      const own = [...cases.entries()].filter(([, { task }]) => datasetOf(task, name) === source);
      const inputs = own.map(([, { task, response }]) => ({
        response,
        answer: task.answer,
        aliases: task.aliases,
        prompt: task.prompt,
        row: task.row,
      }));
      const verifier = plan.datasets[source]!.spec.verifier!;
      const check = (shown: typeof inputs): Promise<Verdict[]> =>
        this.#pool.verify(ignoreFormat ? withoutFormat(verifier) : verifier, shown, signal);
      const found = await (asIs ? check(inputs) : verifyEpisodes(plan.datasets[source]!, plugins, inputs, check));
      for (const [i, [index]] of own.entries()) verdicts[index] = found[i]!;
    }
    return verdicts;
  }

  async close(): Promise<void> {
    await this.#around.endpoints?.close();
    await this.#pool.close();
  }
}
