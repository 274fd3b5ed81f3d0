import { resolve } from 'node:path';
import type {
  AccumulateCall,
  AdamSettings,
  Completion,
  Engine,
  OpenOptions,
  SampleCall,
  ScoreCall,
  Scores,
  StateFiles,
} from '../../core/engine.ts';
import { seedOf } from '../../core/random.ts';
import { checkAdamSettings, checkRequests, checkSequences, type Limits } from '../checks.ts';
import { encodeFloats, type FlatScores, roundsOf, scoresOf } from './batches.ts';
import { openingOf } from './opening.ts';
import type { Ranks } from './ranks.ts';

interface OpenModel extends Limits {
  /** Engines share their Python, which therefore knows a model by number. */
  model: number;
  trainable: boolean;
}

let modelsOpened = 0;

const absolute = ({ weights, optimizer }: StateFiles) => ({
  weights: resolve(weights),
  optimizer: optimizer === undefined ? null : resolve(optimizer),
});

/**
 * Divides each call among the ranks and into short commands, and looks at the signal between them. Calls that overlap
 * run one after the other.
 */
export class TorchEngine implements Engine {
  readonly #ranks: Ranks;
  readonly #open = new Map<string, OpenModel>();

  constructor(ranks: Ranks) {
    this.#ranks = ranks;
  }

  #find(name: string): OpenModel {
    const found = this.#open.get(name);
    if (!found) throw new Error(`No model named ${name} is open.`);
    return found;
  }

  #trained(name: string): OpenModel {
    if (!this.#find(name).trainable) throw new Error(`The model ${name} was not opened for training.`);
    return this.#find(name);
  }

  #call<T>(signal: AbortSignal | undefined, work: () => Promise<T>): Promise<T> {
    return this.#ranks.inTurn(async () => {
      signal?.throwIfAborted();
      try {
        return await work();
      } catch (error) {
        await this.#ranks.call('abandon').catch(() => {});
        throw error;
      }
    });
  }

  async #command<T>(signal: AbortSignal | undefined, command: string, shared = {}, each?: object[]): Promise<T[]> {
    const results = await this.#ranks.call<T>(command, shared, each);
    signal?.throwIfAborted();
    return results;
  }

  open(name: string, options: OpenOptions, signal?: AbortSignal): Promise<void> {
    return this.#call(signal, async () => {
      if (this.#open.has(name)) throw new Error(`A model named ${name} is open already.`);
      const { opening, context } = await openingOf(options);
      signal?.throwIfAborted();
      const model = ++modelsOpened;
      const [vocabulary] = await this.#ranks.call<number>('open', { model, ...opening });
      if (signal?.aborted) await this.#command(signal, 'close', { model });
      this.#open.set(name, { model, trainable: opening.train, vocabulary: vocabulary!, context });
    });
  }

  /** Does nothing if no such model is open, or if Python is gone. */
  close(name: string): Promise<void> {
    return this.#call(undefined, async () => {
      const found = this.#open.get(name);
      this.#open.delete(name);
      if (found && !this.#ranks.hasEnded) await this.#ranks.call('close', { model: found.model });
    });
  }

  sample({ models, requests }: SampleCall, signal?: AbortSignal): Promise<Completion[][]> {
    return this.#call(signal, async () => {
      if (models.length === 0) throw new RangeError('Sampling needs a model.');
      const least = (key: keyof Limits): number => Math.min(...models.map(({ name }) => this.#find(name)[key]));
      const limits = { vocabulary: least('vocabulary'), context: least('context') };
      checkRequests(requests, limits);
      const prompts = requests.map(({ prefix, maxTokens, temperature, topK = 0, topP = 1, stopTokens }) => {
        const limit = Math.min(maxTokens, limits.context - prefix.length);
        return { prefix, limit, temperature, topK, topP, stopTokens };
      });
      const rows = requests.flatMap(({ count, seed }, prompt) =>
        Array.from({ length: count }, (_, i) => ({ prompt, seed: seedOf(seed, i) })),
      );
      const { devices } = this.#ranks.settings;
      const share = Math.ceil(rows.length / devices);
      const each = Array.from({ length: devices }, (_, rank) => ({
        rows: rows.slice(rank * share, (rank + 1) * share),
      }));
      const uses = models.map(({ name, adapter = true, weight = 1 }) => ({
        model: this.#find(name).model,
        adapter,
        weight,
      }));
      await this.#command(signal, 'begin_sampling', { uses, prompts }, each);
      while ((await this.#command<boolean>(signal, 'decode')).includes(false));
      const completions = (await this.#command<Completion[]>(signal, 'end_sampling')).flat();
      return requests.map(({ count }) => completions.splice(0, count));
    });
  }

  score(call: ScoreCall, signal?: AbortSignal): Promise<Scores[]> {
    return this.#call(signal, async () => {
      const found = this.#find(call.model.name);
      checkSequences(call, found);
      const shared = { model: found.model, adapter: call.model.adapter ?? true, top: call.topK ?? 0 };
      const scores: Scores[][] = [];
      for (const round of roundsOf(call.sequences, call.microBatch, this.#ranks.settings.devices)) {
        const each = round.map((sequences) => ({ sequences }));
        const flat = await this.#command<FlatScores>(signal, 'score', shared, each);
        scores.push(...round.map((sequences, rank) => scoresOf(flat[rank]!, sequences)));
      }
      return scores.flat();
    });
  }

  accumulate(call: AccumulateCall, signal?: AbortSignal): Promise<void> {
    return this.#call(signal, async () => {
      const found = this.#trained(call.name);
      const { model } = found;
      checkSequences(call, found);
      let next = 0;
      const weigh = (scores: Scores): number[] => {
        const index = next++;
        const [weights, { length }] = [call.weigh(index, scores), scores.logprobs];
        if (weights.length === length) return weights;
        throw new RangeError(`Sequence ${index} has ${length} targets, but was given ${weights.length} weights.`);
      };
      for (const round of roundsOf(call.sequences, call.microBatch, this.#ranks.settings.devices)) {
        const each = round.map((sequences) => ({ sequences }));
        const flat = await this.#command<FlatScores>(signal, 'forward', { model }, each);
        const weights = round.map((sequences, rank) => scoresOf(flat[rank]!, sequences).flatMap(weigh));
        // The ranks reduce their gradients together, so all of them go backward or none does.
        const skip = weights.every((own) => own.every((weight) => weight === 0));
        const encoded = weights.map((own) => ({ weights: skip ? null : encodeFloats(own) }));
        await this.#command(signal, 'backward', { model }, encoded);
      }
      if (call.sequences.some(({ targets }) => targets.length > 0)) await this.#ranks.call('keep_gradient', { model });
    });
  }

  step(name: string, settings: AdamSettings, signal?: AbortSignal): Promise<{ gradNorm: number; applied: boolean }> {
    return this.#call(signal, async () => {
      const { model } = this.#trained(name);
      checkAdamSettings(settings);
      const [result] = await this.#ranks.call<{ gradNorm: string; applied: boolean }>('step', { model, settings });
      return { gradNorm: Number(result!.gradNorm), applied: result!.applied };
    });
  }

  save(name: string, files: StateFiles, signal?: AbortSignal): Promise<void> {
    return this.#call(signal, async () => {
      await this.#ranks.call('save', { model: this.#trained(name).model, ...absolute(files) });
    });
  }

  load(name: string, files: StateFiles, signal?: AbortSignal): Promise<void> {
    return this.#call(signal, async () => {
      await this.#ranks.call('load', { model: this.#trained(name).model, ...absolute(files) });
    });
  }
}
