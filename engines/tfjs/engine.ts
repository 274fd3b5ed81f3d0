import type {
  AccumulateCall,
  AdamSettings,
  Completion,
  Engine,
  ModelUse,
  OpenOptions,
  SampleCall,
  ScoreCall,
  Scores,
  StateFiles,
} from '../../core/engine.ts';
import { type Model, readModel } from './model.ts';
import { type Budget, breathe, type Network } from './network.ts';
import { Optimizer } from './optimizer.ts';
import { sample } from './sampling.ts';
import { gradientOf, score } from './scoring.ts';
import { engineCall, free, type Tensor } from './tensor.ts';

const MIB = 2 ** 20 / Float32Array.BYTES_PER_ELEMENT;
const BUDGET: Budget = { activations: 2048 * MIB, logitChunk: 64 * MIB, keptLogits: 512 * MIB };

const valuesOf = ({ base, adapter }: Model): Tensor[] => [...base, ...adapter].map((parameter) => parameter.value);

function call<T>(signal: AbortSignal | undefined, work: () => Promise<T>): Promise<T> {
  return engineCall(async () => {
    await breathe(signal);
    return work();
  });
}

/** Needs `loadBinding` first. Calls that overlap run one after the other. */
export class TfjsEngine implements Engine {
  readonly #open = new Map<string, { model: Model; optimizer?: Optimizer }>();
  readonly #budget: Budget;

  constructor(budget: Partial<Budget> = {}) {
    this.#budget = { ...BUDGET, ...budget };
  }

  #find(name: string): { model: Model; optimizer?: Optimizer } {
    const found = this.#open.get(name);
    if (!found) throw new Error(`No model named ${name} is open.`);
    return found;
  }

  #network({ name, adapter = true }: ModelUse): Network {
    return { model: this.#find(name).model, adapter };
  }

  #optimizer(name: string): Optimizer {
    const { optimizer } = this.#find(name);
    if (!optimizer) throw new Error(`The model ${name} was not opened for training.`);
    return optimizer;
  }

  open(name: string, options: OpenOptions, signal?: AbortSignal): Promise<void> {
    return call(signal, async () => {
      if (this.#open.has(name)) throw new Error(`A model named ${name} is open already.`);
      const model = await readModel(options, signal);
      for (const value of valuesOf(model)) value.persist();
      const trained = [...model.base, ...model.adapter].filter((parameter) => parameter.trainable);
      this.#open.set(name, { model, optimizer: options.train && new Optimizer(trained) });
    });
  }

  /** Does nothing if no such model is open. */
  close(name: string): Promise<void> {
    return call(undefined, async () => {
      const found = this.#open.get(name);
      if (found) free([found.optimizer, ...valuesOf(found.model)]);
      this.#open.delete(name);
    });
  }

  sample({ models, requests }: SampleCall, signal?: AbortSignal): Promise<Completion[][]> {
    return call(signal, () => {
      const weighted = models.map((use) => ({ network: this.#network(use), weight: use.weight ?? 1 }));
      return sample(weighted, requests, this.#budget, signal);
    });
  }

  score(scoreCall: ScoreCall, signal?: AbortSignal): Promise<Scores[]> {
    return call(signal, () => score(this.#network(scoreCall.model), scoreCall, this.#budget, signal));
  }

  accumulate(accumulateCall: AccumulateCall, signal?: AbortSignal): Promise<void> {
    return call(signal, async () => {
      const { name, sequences } = accumulateCall;
      const optimizer = this.#optimizer(name);
      const gradients = await gradientOf(this.#network({ name }), accumulateCall, this.#budget, signal);
      signal?.throwIfAborted();
      if (sequences.some(({ targets }) => targets.length > 0)) optimizer.add(gradients);
    });
  }

  step(name: string, settings: AdamSettings, signal?: AbortSignal): Promise<{ gradNorm: number; applied: boolean }> {
    return call(signal, async () => this.#optimizer(name).step(settings));
  }

  save(name: string, files: StateFiles, signal?: AbortSignal): Promise<void> {
    return call(signal, () => this.#optimizer(name).save(files, signal));
  }

  load(name: string, files: StateFiles, signal?: AbortSignal): Promise<void> {
    return call(signal, () => this.#optimizer(name).load(files, signal));
  }
}
