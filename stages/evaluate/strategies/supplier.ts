/** Gets what strategies ask for, in batches that are shards, and keeps it for any other strategy that asks the same. */

import type { Attempt } from '../../../attempts/attempt.ts';
import type { FrozenModel, ModelText } from '../../../attempts/models.ts';
import type { Reply } from '../../../core/interfaces/endpoint.ts';
import type { Asked, Given, ScoreAsk, WriteAsk, Written } from '../../../core/interfaces/strategy.ts';
import type { ProblemSet, SettingsOf } from '../../../core/runs/plan.ts';
import { sum } from '../../../core/statistics.ts';
import { sha256 } from '../../../infra/files.ts';
import { batchesOf } from '../../../sampling/answers.ts';
import { type Asking, responsesShard } from '../../../sampling/frozen-model.ts';
import { type BlindTask, blind } from './blind.ts';
import { scoresShard } from './scores-shard.ts';

/** A forward pass holds every position's activations, where a decode step holds one. */
const SAMPLES_PER_SCORED = 8;

export interface Order<Ask extends Asked = Asked> {
  task: BlindTask;
  ask: Ask;
}

export interface Supplied {
  given: Given;
  /** What it would cost if nothing had been asked before, by item. A strategy pays for an item once. */
  bill: Record<string, { read?: number; written?: number; judged?: number }>;
  isTooLong?: boolean;
}

export interface Supplying {
  attempt: Attempt<SettingsOf<'evaluate'>>;
  model: FrozenModel;
  text: ModelText;
  set: ProblemSet;
}

const keyOf = ({ task, ask }: Order): string =>
  sha256(JSON.stringify([task.source, task.id, ask.kind === 'write' ? [ask.prompt, ask.at, ask.maxTokens] : ask]));

export class Supplier {
  readonly #around: Supplying;
  readonly #written = new Map<string, Written[]>();
  readonly #scores = new Map<string, number[]>();
  readonly #replies = new Map<string, Reply>();

  constructor(around: Supplying) {
    this.#around = around;
  }

  async supply(orders: Order[], doing: string): Promise<Supplied[]> {
    const keys = orders.map(keyOf);
    const [writes, scores] = [new Map<string, Order<WriteAsk>>(), new Map<string, ScoreAsk>()];
    for (const [i, { task, ask }] of orders.entries()) {
      const key = keys[i]!;
      if (ask.kind === 'write' && ask.count > (writes.get(key)?.ask.count ?? 0)) writes.set(key, { task, ask });
      if (ask.kind === 'score' && !this.#scores.has(key) && this.#holds(ask.prefix.length)) scores.set(key, ask);
    }
    await this.#around.attempt.shards.both(
      () => this.#write(writes, doing),
      () => this.#score(scores, doing),
    );
    await this.#judge(orders, keys, doing);
    return orders.map((order, i) => this.#supplied(order, keys[i]!));
  }

  #holds(promptLength: number): boolean {
    return promptLength < this.#around.text.context;
  }

  #supplied({ task, ask }: Order, key: string): Supplied {
    if (ask.kind === 'judge') {
      const given = this.#replies.get(key)!;
      return { given, bill: { [key]: { judged: given.tokens } } };
    }
    const read = (ask.kind === 'score' ? ask.prefix : this.#around.text.chat(task).promptTokens(ask.prompt)).length;
    const given = ask.kind === 'score' ? (this.#scores.get(key) ?? []) : this.#written.get(key)!.slice(0, ask.count);
    if (!this.#holds(read)) return { given, bill: {}, isTooLong: true };
    if (ask.kind === 'score') return { given, bill: { [key]: { read, written: 1 } } };
    const written = sum((given as Written[]).map(({ length }) => length));
    // Threads that come to the same prompt share its reading, as the samples of majority vote do.
    return { given, bill: { [sha256(JSON.stringify(ask.prompt))]: { read }, [key]: { written } } };
  }

  /** Tops each prompt's responses up. A batch holds prompts that want as many, of one length. */
  async #write(wanted: Map<string, Order<WriteAsk>>, doing: string): Promise<void> {
    const { attempt, model, set } = this.#around;
    const { sampleBatch, temperature, topP, topK } = attempt.stage.settings;
    const shapes = new Map<string, { sampling: Asking['sampling']; tasks: BlindTask[] }>();
    for (const [key, { task, ask }] of wanted) {
      const have = this.#written.get(key)?.length ?? 0;
      if (have >= ask.count) continue;
      const [samples, maxTokens] = [ask.count - have, ask.maxTokens ?? set.maxTokens];
      const shape = `${samples} ${maxTokens}`;
      if (!shapes.has(shape))
        shapes.set(shape, { sampling: { samples, maxTokens, temperature, topP, topK }, tasks: [] });
      // The id decides the draws.
      shapes.get(shape)!.tasks.push(blind({ id: `${key} ${have}`, prompt: [...ask.prompt], source: task.source }));
    }
    const askings = [...shapes.values()].flatMap(({ sampling, tasks }) =>
      batchesOf(tasks, sampling.samples, sampleBatch).map(
        (batch): Asking => ({ model: model.address, dataset: set.dataset, tasks: batch, sampling }),
      ),
    );
    const responses = (await attempt.shards.map(responsesShard, askings, { doing, model })).flat();
    for (const [i, { id }] of askings.flatMap(({ tasks }) => tasks).entries()) {
      const [key = '', start] = id.split(' ');
      if (!this.#written.has(key)) this.#written.set(key, []);
      for (const [j, response] of responses[i]!.entries()) this.#written.get(key)![Number(start) + j] = response;
    }
  }

  async #score(wanted: Map<string, ScoreAsk>, doing: string): Promise<void> {
    const { attempt, model } = this.#around;
    const { sampleBatch } = attempt.stage.settings;
    const microBatch = Math.ceil(sampleBatch / SAMPLES_PER_SCORED);
    const batches = batchesOf([...wanted.values()], 1, sampleBatch);
    const scorings = batches.map((asks) => ({ model: model.address, asks, microBatch }));
    const logprobs = (await attempt.shards.map(scoresShard, scorings, { doing, model })).flat();
    for (const [i, key] of [...wanted.keys()].entries()) this.#scores.set(key, logprobs[i]!);
  }

  /** The endpoint bounds its own concurrency, and keeps its replies in the store. */
  async #judge(orders: Order[], keys: string[], doing: string): Promise<void> {
    const { attempt } = this.#around;
    const asking = orders.map(async ({ ask }, i) => {
      if (ask.kind !== 'judge' || this.#replies.has(keys[i]!)) return;
      const { kind: _, endpoint, ...question } = ask;
      this.#replies.set(keys[i]!, await attempt.data.ask(endpoint, question));
      attempt.progress({ doing });
    });
    await Promise.all(asking);
  }
}
