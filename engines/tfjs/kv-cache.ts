/** The KV cache for decoding, and attention over it. `kv`, `size` and the head table are defined in heads.ts. */
import { type HeadShape, headsPerToken, MASKED } from './heads.ts';
import { add, concat, gather, matMul, overwriteRows, pad, reshape, softmax, split, zeros } from './ops.ts';
import { floats, integers, replaceTensor, type Tensor, tidy } from './tensor.ts';

/** A sequence being decoded, with the index of its prompt. Its id does not change when others finish. */
export interface Member {
  id: number;
  prompt: number;
}

/**
 * Sequences that share one copy of their prompt's keys and values. All lanes have the same width (`laneWidth` places),
 * so that attention is one batched matrix product. A prompt with more sequences takes several lanes.
 */
interface Lane {
  prompt: number;
  ids: number[];
}

function lanesOf(members: Member[]): { lanes: Lane[]; laneWidth: number } {
  const laneWidth = Math.ceil(members.length / new Set(members.map((member) => member.prompt)).size);
  const lanes: Lane[] = [];
  for (const { id, prompt } of members) {
    const last = lanes.at(-1);
    if (last?.prompt === prompt && last.ids.length < laneWidth) last.ids.push(id);
    else lanes.push({ prompt, ids: [id] });
  }
  return { lanes, laneWidth };
}

function replace(tensors: Tensor[], change: (old: Tensor) => Tensor): void {
  for (const [i, old] of tensors.entries()) tensors[i] = replaceTensor(old, change).hold();
}

/**
 * The cache has two parts: the prompts' keys and values, which a prompt's samples share, and those of each sample's
 * generated tokens, which are written in place. Only `arrange` copies, to grow the cache and to drop finished
 * sequences. The cache is freed when the engine call ends.
 */
export class KvCache {
  readonly #heads: HeadShape;
  readonly #promptLengths: number[];
  /** Layer i's keys are at 2i and its values at 2i + 1. Each is [lanes * kv, longest prompt, size]. */
  readonly #shared: Tensor[];
  /** The same for generated tokens. Each is [lanes * kv * laneWidth, capacity, size]. */
  #generated: Tensor[] = [];
  #lanes: Lane[];
  #laneWidth = 1;
  /** For each sequence's id, its index along the first axis of `#generated`, for the first key head. */
  #places = new Map<number, number>();
  #promptMask: Tensor | undefined;
  #length = 0;
  #capacity = 0;

  constructor(heads: HeadShape, prompts: Tensor[], promptLengths: number[]) {
    this.#heads = heads;
    this.#shared = prompts;
    this.#promptLengths = promptLengths;
    this.#lanes = promptLengths.map((_, prompt) => ({ prompt, ids: [] }));
  }

  /** Whether the cache is full, or at least half of its sequences have finished. */
  needsArranging(members: number): boolean {
    return this.#length === this.#capacity || members * 2 <= this.#places.size;
  }

  /** Rebuilds the cache for `members` alone, with room for `room` more tokens each. They must be sorted by prompt. */
  arrange(members: Member[], room: number): void {
    const { kv, size } = this.#heads;
    const { lanes, laneWidth } = lanesOf(members);
    const capacity = Math.max(this.#capacity, this.#length + room);
    const [sharedRows, generatedRows, places] = [[] as number[], [] as number[], new Map<number, number>()];
    lanes.forEach(({ prompt, ids }, lane) => {
      const before = this.#lanes.findIndex((old) => old.prompt === prompt);
      for (const [place, id] of ids.entries()) places.set(id, lane * kv * laneWidth + place);
      for (let head = 0; head < kv; head++) {
        sharedRows.push(before * kv + head);
        for (let place = 0; place < laneWidth; place++)
          generatedRows.push((this.#places.get(ids[place]!) ?? 0) + head * this.#laneWidth);
      }
    });
    const selected = (old: Tensor, rows: number[]): Tensor =>
      rows.length === old.rows && rows.every((row, i) => row === i)
        ? reshape(old, old.shape)
        : gather(old, integers(rows));
    replace(this.#shared, (old) => selected(old, sharedRows));
    if (this.#capacity === 0)
      this.#generated = this.#shared.map(() => zeros([generatedRows.length, capacity, size]).hold());
    else replace(this.#generated, (old) => pad(selected(old, generatedRows), 1, capacity - this.#capacity));
    [this.#lanes, this.#laneWidth, this.#places, this.#capacity] = [lanes, laneWidth, places, capacity];
    this.#maskPrompts();
  }

  /** Builds the mask, [lanes * laneWidth * query, longest prompt + capacity], that hides the prompts' padding. */
  #maskPrompts(): void {
    const longest = this.#shared[0]!.shape[1]!;
    const width = longest + this.#capacity;
    const masks = new Float32Array(this.#lanes.length * width);
    this.#lanes.forEach(({ prompt }, lane) => {
      masks.fill(MASKED, lane * width + this.#promptLengths[prompt]!, lane * width + longest);
    });
    const lanes = this.#lanes.flatMap((_, lane) => new Array<number>(this.#laneWidth * this.#heads.query).fill(lane));
    this.#promptMask?.free();
    this.#promptMask = tidy(() => gather(floats(masks, [this.#lanes.length, width]), integers(lanes))).hold();
  }

  /**
   * Indices that gather each lane's queries, keys and values from the head table, and that gather the outputs back into
   * token order. An unused place in a lane reads row 0, and its result is ignored.
   */
  #indices(members: Member[]) {
    const { query, kv } = this.#heads;
    const [perToken, group] = [headsPerToken(this.#heads), query / kv];
    const keys = new Int32Array(this.#lanes.length * kv * this.#laneWidth);
    const queries = new Int32Array(keys.length * group);
    const outputs = new Int32Array(members.length * query);
    members.forEach(({ id }, token) => {
      for (let head = 0; head < query; head++) {
        const kvHead = Math.floor(head / group);
        const matrix = this.#places.get(id)! + kvHead * this.#laneWidth;
        keys[matrix] = token * perToken + query + kvHead;
        queries[matrix * group + (head % group)] = token * perToken + head;
        outputs[token * query + head] = matrix * group + (head % group);
      }
    });
    return {
      queries: integers(queries, [keys.length, group]),
      keys: integers(keys),
      values: integers(keys.map((row) => row + kv)),
      outputs: integers(outputs),
      written: integers(keys.map((_, matrix) => matrix * this.#capacity + this.#length)),
    };
  }

  /**
   * Starts a decoding step. Returns a function that takes one layer's head table for the new tokens, caches their keys
   * and values, and gives the attention output, [members, query * size]. It is valid until the enclosing `tidy` ends.
   */
  advance(members: Member[]): (table: Tensor, layer: number) => Tensor {
    const { query, kv, size } = this.#heads;
    const at = this.#indices(members);
    const [longest, capacity] = [this.#shared[0]!.shape[1]!, this.#capacity];
    const [matrices, lanes, group] = [at.keys.rows, this.#lanes.length * kv, query / kv];
    this.#length++;
    const mask = add(
      this.#promptMask!,
      floats(new Float32Array(longest + capacity).fill(MASKED, longest + this.#length)),
    );
    return (table, layer) =>
      tidy(() => {
        const [keys, values] = [this.#generated[2 * layer]!, this.#generated[2 * layer + 1]!];
        overwriteRows(reshape(keys, [-1, size]), at.written, gather(table, at.keys));
        overwriteRows(reshape(values, [-1, size]), at.written, gather(table, at.values));
        const queries = gather(table, at.queries);
        const scores = [
          reshape(matMul(reshape(queries, [lanes, -1, size]), this.#shared[2 * layer]!, 'right'), [-1, longest]),
          reshape(matMul(queries, keys, 'right'), [-1, capacity]),
        ];
        const [onPrompt, onGenerated] = split(softmax(add(concat(scores, 1), mask)), [longest, capacity], 1);
        const fromPrompt = matMul(reshape(onPrompt!, [lanes, -1, longest]), this.#shared[2 * layer + 1]!);
        const fromGenerated = matMul(reshape(onGenerated!, [matrices, group, capacity]), values);
        const mixed = add(reshape(fromPrompt, [-1, size]), reshape(fromGenerated, [-1, size]));
        return reshape(gather(mixed, at.outputs), [-1, query * size]);
      });
  }
}
