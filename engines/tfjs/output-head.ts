/** From the residual stream to the targets' logprobs and back: the final norm, the LM head and the softmax. */
import type { Scores } from '../../core/interfaces/engine.ts';
import { distributionOf } from './draw.ts';
import { normalise } from './layers.ts';
import type { Model } from './model.ts';
import { type Budget, yieldToEventLoop } from './network.ts';
import { addToCells, concat, exp, gatherCells, logSoftmax, matMul, mul, slice, topK } from './ops.ts';
import { type Gradients, Tape } from './tape.ts';
import { floats, free, integers, type Tensor, tidy } from './tensor.ts';

/** A token whose logprob is wanted. */
export interface Target {
  /** The packed row that predicts it, which is that of the token before it. */
  row: number;
  token: number;
  temperature: number;
}

/** Rows whose logits are computed together. */
interface Chunk {
  start: number;
  rows: number;
  /** The indices of the targets in these rows. */
  targets: number[];
  /** For each of those targets, its row within the chunk and its token, flattened. */
  cells: number[];
  /** [rows, vocabulary], kept for the backward pass if the budget allows. */
  probs?: Tensor;
}

/** 1 / temperature, as [rows, 1]. Greedy decoding (temperature 0) reports its logprobs at temperature 1. */
export function inverseTemperatures(temperatures: number[]): Tensor {
  return floats(
    temperatures.map((temperature) => 1 / (temperature || 1)),
    [temperatures.length, 1],
  );
}

/**
 * Logits are the largest tensors of a pass. So they are computed only for rows that have a target, once per row and
 * temperature, and a chunk of rows at a time.
 */
export class OutputHead {
  /** The rows of the packing that it reads. */
  readonly rows: number[] = [];
  readonly #model: Model;
  readonly #budget: Budget;
  readonly #temperatures: number[] = [];
  readonly #chunks: Chunk[] = [];
  readonly #tape = new Tape();
  /** [rows, width], normalised and divided by the temperature, which is cheaper here than on the logits. */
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

  /** `x` is the residual stream at `this.rows`, [rows, width]. Returns one score per target. */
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
      await yieldToEventLoop(signal);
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
          const rowOf = (all: Int32Array | Float32Array): number[] => Array.from(all.subarray(row * k, (row + 1) * k));
          scores.top[target] = { tokens: rowOf(tokens!), logprobs: rowOf(values!) };
        });
        room -= probs.size;
        if (room >= 0) chunk.probs = probs.hold();
      });
    }
    return scores;
  }

  /** The gradient of -sum(weight x logprob) at the logits: sum(weight) x probs, minus each weight at its token. */
  #logitGradient(chunk: Chunk, weights: number[]): Tensor {
    const totals = new Array<number>(chunk.rows).fill(0);
    for (const [i, target] of chunk.targets.entries()) totals[chunk.cells[2 * i]!]! += weights[target]!;
    const probs = chunk.probs ?? tidy(() => exp(logSoftmax(this.#logitsOf(chunk))));
    const spread = mul(probs, floats(totals, [chunk.rows, 1]));
    probs.free();
    const cells = integers(chunk.cells, [chunk.targets.length, 2]);
    return addToCells(spread, cells, floats(chunk.targets.map((target) => -weights[target]!)));
  }

  /** Takes one weight per target, and returns the gradient of the residual stream, [rows, width]. */
  async backward(weights: number[], gradients: Gradients, signal?: AbortSignal): Promise<Tensor> {
    const { head } = this.#model;
    const parts: Tensor[] = [];
    for (const chunk of this.#chunks) {
      await yieldToEventLoop(signal);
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
