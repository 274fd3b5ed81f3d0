import type { Scores } from '../../core/interfaces/engine.ts';
import { distributionOf } from './draw.ts';
import { normalise } from './layers.ts';
import type { Model } from './model.ts';
import { type Budget, breathe } from './network.ts';
import { addToCells, concat, exp, gatherCells, logSoftmax, matMul, mul, slice, topK } from './ops.ts';
import { type Gradients, Tape } from './tape.ts';
import { floats, free, integers, type Tensor, tidy } from './tensor.ts';

export interface Target {
  /** Of the packing: the token before the target. */
  row: number;
  token: number;
  temperature: number;
}

/** Some rows of logits, and the targets among them as (row within the chunk, token) pairs. */
interface Chunk {
  start: number;
  rows: number;
  targets: number[];
  cells: number[];
  probs?: Tensor;
}

/** Greedy decoding reports its logprobs at temperature 1. */
export function inverseTemperatures(temperatures: number[]): Tensor {
  return floats(
    temperatures.map((temperature) => 1 / (temperature || 1)),
    [temperatures.length, 1],
  );
}

/** Logits only where there is a target, once for each row and temperature, and a chunk at a time. */
export class OutputHead {
  /** The rows of the packing that it reads. */
  readonly rows: number[] = [];
  readonly #model: Model;
  readonly #budget: Budget;
  readonly #temperatures: number[] = [];
  readonly #chunks: Chunk[] = [];
  readonly #tape = new Tape();
  /** Normalised and divided by the temperature, which is cheaper here than on the logits. */
  #input: Tensor | undefined;

  constructor(model: Model, targets: Target[], budget: Budget) {
    this.#model = model;
    this.#budget = budget;
    const size = Math.ceil(budget.logitChunk / model.architecture.vocabulary);
    const latest = new Map<number, number>();
    targets.forEach(({ row, token, temperature }, i) => {
      let at = latest.get(row);
      if (at === undefined || this.#temperatures[at] !== temperature) {
        at = this.rows.push(row) - 1;
        this.#temperatures.push(temperature);
        latest.set(row, at);
        if (at % size === 0) this.#chunks.push({ start: at, rows: 0, targets: [], cells: [] });
        this.#chunks.at(-1)!.rows++;
      }
      const chunk = this.#chunks[Math.floor(at / size)]!;
      chunk.targets.push(i);
      chunk.cells.push(at - chunk.start, token);
    });
  }

  #inputOf({ start, rows }: Chunk): Tensor {
    return slice(this.#input!, [start, 0], [rows, -1]);
  }

  #logitsOf(chunk: Chunk): Tensor {
    return matMul(this.#inputOf(chunk), this.#model.head.value, 'right');
  }

  /** From those rows of the residual stream to one entry per target. */
  async forward(x: Tensor, options: { train: boolean; topK?: number }, signal?: AbortSignal): Promise<Scores> {
    this.#input = tidy(() => {
      const normalised = normalise(x, this.#model.finalNorm, this.#tape);
      return mul(normalised, inverseTemperatures(this.#temperatures));
    });
    const count = this.#chunks.reduce((total, chunk) => total + chunk.targets.length, 0);
    const k = Math.min(options.topK ?? 0, this.#model.architecture.vocabulary);
    const scores: Scores = { logprobs: new Array(count).fill(0), entropies: new Array(count).fill(0) };
    if (k > 0) scores.top = new Array(count);
    let room = options.train ? this.#budget.keptLogits : 0;
    for (const chunk of this.#chunks) {
      await breathe(signal);
      tidy(() => {
        const { logprobs, probs, entropies } = distributionOf(this.#logitsOf(chunk));
        const chosen = gatherCells(logprobs, integers(chunk.cells, [chunk.targets.length, 2])).floats();
        const best = k > 0 ? topK(logprobs, k) : undefined;
        const [tokens, values] = [best?.indices.integers(), best?.values.floats()];
        chunk.targets.forEach((target, i) => {
          const row = chunk.cells[2 * i]!;
          scores.logprobs[target] = chosen[i]!;
          scores.entropies[target] = entropies[row]!;
          if (!scores.top) return;
          const own = (all: Int32Array | Float32Array): number[] => Array.from(all.subarray(row * k, (row + 1) * k));
          scores.top[target] = { tokens: own(tokens!), logprobs: own(values!) };
        });
        room -= probs.size;
        if (room >= 0) chunk.probs = probs.hold();
      });
    }
    return scores;
  }

  /** The gradient of -sum(weight x logprob) at the logits is sum(weight) x probs, less each weight at its token. */
  #logitGradient(chunk: Chunk, weights: number[]): Tensor {
    const totals = new Array<number>(chunk.rows).fill(0);
    for (const [i, target] of chunk.targets.entries()) totals[chunk.cells[2 * i]!]! += weights[target]!;
    const probs = chunk.probs ?? tidy(() => exp(logSoftmax(this.#logitsOf(chunk))));
    const spread = mul(probs, floats(totals, [chunk.rows, 1]));
    probs.free();
    const cells = integers(chunk.cells, [chunk.targets.length, 2]);
    return addToCells(spread, cells, floats(chunk.targets.map((target) => -weights[target]!)));
  }

  /** From a weight per target to the gradient of the residual stream. */
  async backward(weights: number[], gradients: Gradients, signal?: AbortSignal): Promise<Tensor> {
    const { head } = this.#model;
    const parts: Tensor[] = [];
    for (const chunk of this.#chunks) {
      await breathe(signal);
      const dLogits = tidy(() => this.#logitGradient(chunk, weights));
      gradients.add(head, () => matMul(dLogits, this.#inputOf(chunk), 'left'));
      parts.push(matMul(dLogits, head.value));
      dLogits.free();
    }
    const dx = tidy(() => {
      const dNormalised = mul(concat(parts, 0), inverseTemperatures(this.#temperatures));
      return this.#tape.backward(dNormalised, gradients);
    });
    free(parts);
    return dx;
  }

  free(): void {
    free([this.#input, this.#tape, ...this.#chunks.map((chunk) => chunk.probs)]);
  }
}
