/** The transformer's blocks: one decoding step, and the forward and backward pass over packed sequences. */
import { setImmediate } from 'node:timers/promises';
import { type HeadShape, normaliseHeads, Rotation } from './heads.ts';
import { gatedByColumns, geluTanh, type Linear, mergeAdapter, normalise, project, swiglu } from './layers.ts';
import type { Model } from './model.ts';
import { add, gather, scatter } from './ops.ts';
import { PackedAttention } from './packed-attention.ts';
import type { Packing } from './packing.ts';
import { type Gradients, Tape } from './tape.ts';
import { integers, replaceTensor, type Tensor, tidy } from './tensor.ts';

/** A model, and whether its LoRA adapter is applied. */
export interface Network {
  model: Model;
  adapter: boolean;
}

/**
 * Memory limits, in floats. They are fixed and never taken from free memory, so that rounding does not depend on it.
 */
export interface Budget {
  /**
   * Activations kept for the backward pass. Those of later layers are recomputed. When sampling, the same budget holds
   * copies of weights with the adapter merged in.
   */
  activations: number;
  /** Logits computed at once. */
  logitChunk: number;
  /** Probabilities kept for the backward pass. */
  keptLogits: number;
}

/** From a layer's head table (see heads.ts) to the attention output, [tokens, query heads * size]. */
export type Attend = (table: Tensor, layer: number, tape?: Tape) => Tensor;

/** Half a block: what attention or the feed-forward layer adds to the residual stream. */
type Branch = (x: Tensor, tape?: Tape) => Tensor;

/** Lets timers and heartbeats run between pieces of synchronous tensor work, and throws if the call was cancelled. */
export async function yieldToEventLoop(signal: AbortSignal | undefined): Promise<void> {
  await setImmediate();
  signal?.throwIfAborted();
}

export function headsOf({ architecture }: Model): HeadShape {
  return { query: architecture.heads, kv: architecture.kvHeads, size: architecture.headDim };
}

/** Merges the adapter into copies of the weights, using at most `room` floats, so that decoding takes fewer ops. */
export function merged({ model, adapter }: Network, room: number): Network {
  let left = adapter ? room : 0;
  const merge = (linear: Linear): Linear => {
    left -= linear.lora ? linear.weight.value.size : 0;
    return left >= 0 ? mergeAdapter(linear) : linear;
  };
  const blocks = model.blocks.map(({ qkv, output, up, down, ...norms }) => ({
    ...norms,
    qkv: merge(qkv),
    output: merge(output),
    up: merge(up),
    down: merge(down),
  }));
  return { model: { ...model, blocks }, adapter };
}

function branchesOf({ model, adapter }: Network, rotation: Rotation, attend: Attend, decoding = false): Branch[] {
  const activate = model.architecture.activation === 'silu' ? swiglu : geluTanh;
  return model.blocks.flatMap((block, layer): Branch[] => [
    (x, tape) => {
      let projected = project(normalise(x, block.attentionNorm, tape), block.qkv, adapter, tape);
      if (block.headNorms) projected = normaliseHeads(projected, headsOf(model), block.headNorms, tape);
      return project(attend(rotation.apply(projected, tape), layer, tape), block.output, adapter, tape);
    },
    (x, tape) => {
      const input = normalise(x, block.mlpNorm, tape);
      const quick = decoding && activate === swiglu && gatedByColumns(input, block.up, block.down, adapter);
      return quick || project(activate(project(input, block.up, adapter, tape), tape), block.down, adapter, tape);
    },
  ]);
}

function embed(model: Model, tokens: number[], positions: number[]): Tensor {
  return tidy(() => {
    const x = gather(model.embedding.value, integers(tokens));
    return model.positions ? add(x, gather(model.positions.value, integers(positions))) : x;
  });
}

/** Runs one new token of each sequence through the blocks. Returns the residual stream, [sequences, width]. */
export function decodeStep(network: Network, tokens: number[], positions: number[], attend: Attend): Tensor {
  const { model } = network;
  const rotation = new Rotation(positions, headsOf(model), model.architecture.rope);
  const branches = branchesOf(network, rotation, attend, true);
  const last = branches.reduce((x, branch) => tidy(() => add(x, branch(x))), embed(model, tokens, positions));
  rotation.free();
  return last;
}

/** A forward pass through the blocks over packed sequences (see packing.ts), and its backward pass. */
export class PackedPass {
  readonly #model: Model;
  readonly #packing: Packing;
  readonly #wanted: number[];
  readonly #rotation: Rotation;
  readonly #attention: PackedAttention;
  readonly #branches: Branch[];
  /** For each branch, its tape. If that did not fit the budget, its input, from which `backward` recomputes it. */
  readonly #kept: (Tape | Tensor)[] = [];

  /**
   * `wanted` lists the rows to output, and the last feed-forward layer computes only those. `observe` is given each
   * layer's head table, from which prefill fills the KV cache.
   */
  constructor(network: Network, packing: Packing, wanted: number[], observe?: (table: Tensor, layer: number) => void) {
    this.#model = network.model;
    this.#packing = packing;
    this.#wanted = wanted;
    this.#rotation = new Rotation(packing.positions, headsOf(network.model), network.model.architecture.rope);
    this.#attention = new PackedAttention(packing, headsOf(network.model));
    this.#branches = branchesOf(network, this.#rotation, (table, layer, tape) => {
      observe?.(table, layer);
      return this.#attention.attend(table, tape);
    });
  }

  /** Returns the residual stream, [wanted, width]. Pass a budget of `activations` if `backward` will follow. */
  async forward(signal: AbortSignal | undefined, activations?: number): Promise<Tensor> {
    let x = embed(this.#model, this.#packing.tokens, this.#packing.positions);
    let left = activations ?? 0;
    for (const branch of this.#branches) {
      await yieldToEventLoop(signal);
      if (branch === this.#branches.at(-1)) x = replaceTensor(x, (all) => gather(all, integers(this.#wanted)));
      const [input, tape] = [x, left > 0 ? new Tape() : undefined];
      x = tidy(() => add(input, branch(input, tape)));
      left -= tape?.size ?? 0;
      if (activations !== undefined) this.#kept.push(tape ?? input);
      if (activations === undefined || tape) input.free();
    }
    return x;
  }

  /** `dy` is the gradient at the output of `forward`, [wanted, width]. It is freed here. */
  async backward(dy: Tensor, gradients: Gradients, signal: AbortSignal | undefined): Promise<void> {
    let dx = dy;
    for (const branch of this.#branches.toReversed()) {
      await yieldToEventLoop(signal);
      const kept = this.#kept.pop()!;
      const tape = kept instanceof Tape ? kept : new Tape();
      if (!(kept instanceof Tape)) {
        tidy(() => void branch(kept, tape));
        kept.free();
      }
      dx = replaceTensor(dx, (dOutput) => add(dOutput, tape.backward(dOutput, gradients)));
      if (branch !== this.#branches.at(-1)) continue;
      dx = replaceTensor(dx, (some) => scatter(some, integers(this.#wanted), this.#packing.tokens.length));
    }
    const { embedding, positions } = this.#model;
    gradients.add(embedding, () => scatter(dx, integers(this.#packing.tokens), embedding.value.rows));
    gradients.add(positions, () => scatter(dx, integers(this.#packing.positions), positions!.value.rows));
    dx.free();
  }

  free(): void {
    for (const owner of [this.#rotation, this.#attention, ...this.#kept]) owner.free();
  }
}
