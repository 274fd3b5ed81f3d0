import { type HeadShape, HIDDEN, headsPerToken } from './heads.ts';
import { add, concat, gather, matMul, overwriteRows, pad, reshape, softmax, split, zeros } from './ops.ts';
import { floats, integers, succeed, type Tensor, tidy } from './tensor.ts';

/** A sequence being decoded. The ids stay the same as others finish. */
export interface Member {
  id: number;
  prompt: number;
}

/** Up to `slots` sequences that read one copy of their prompt's keys and values. */
interface Lane {
  prompt: number;
  ids: number[];
}

function lanesOf(members: Member[]): { lanes: Lane[]; slots: number } {
  const slots = Math.ceil(members.length / new Set(members.map((member) => member.prompt)).size);
  const lanes: Lane[] = [];
  for (const { id, prompt } of members) {
    const last = lanes.at(-1);
    if (last?.prompt === prompt && last.ids.length < slots) last.ids.push(id);
    else lanes.push({ prompt, ids: [id] });
  }
  return { lanes, slots };
}

function replace(tensors: Tensor[], change: (old: Tensor) => Tensor): void {
  for (const [i, old] of tensors.entries()) tensors[i] = succeed(old, change).hold();
}

/**
 * Keys and values for decoding, in two parts: the prompts', which their samples share, and each sample's own, which is
 * written in place. Only `arrange` copies, to make room and to drop what has finished. It lasts as long as the
 * engine call.
 */
export class KvCache {
  readonly #heads: HeadShape;
  readonly #promptLengths: number[];
  /** Keys and values by turns, for each layer: [lanes * kv, longest prompt, size]. */
  readonly #shared: Tensor[];
  /** Likewise: [lanes * kv * slots, capacity, size]. */
  #own: Tensor[] = [];
  #lanes: Lane[];
  #slots = 1;
  /** For each id, its matrix in `#own` for the first key head. */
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

  /** Whether it is full, or mostly serves sequences that have finished. */
  needsArranging(members: number): boolean {
    return this.#length === this.#capacity || members * 2 <= this.#places.size;
  }

  /** Keeps `members`, which are in order of prompt, with room for `room` more tokens each. */
  arrange(members: Member[], room: number): void {
    const { kv, size } = this.#heads;
    const { lanes, slots } = lanesOf(members);
    const capacity = Math.max(this.#capacity, this.#length + room);
    const [sharedRows, ownRows, places] = [[] as number[], [] as number[], new Map<number, number>()];
    lanes.forEach(({ prompt, ids }, lane) => {
      const before = this.#lanes.findIndex((old) => old.prompt === prompt);
      for (const [slot, id] of ids.entries()) places.set(id, lane * kv * slots + slot);
      for (let head = 0; head < kv; head++) {
        sharedRows.push(before * kv + head);
        for (let slot = 0; slot < slots; slot++) ownRows.push((this.#places.get(ids[slot]!) ?? 0) + head * this.#slots);
      }
    });
    const selected = (old: Tensor, rows: number[]): Tensor =>
      rows.length === old.rows && rows.every((row, i) => row === i)
        ? reshape(old, old.shape)
        : gather(old, integers(rows));
    replace(this.#shared, (old) => selected(old, sharedRows));
    if (this.#capacity === 0) this.#own = this.#shared.map(() => zeros([ownRows.length, capacity, size]).hold());
    else replace(this.#own, (old) => pad(selected(old, ownRows), 1, capacity - this.#capacity));
    [this.#lanes, this.#slots, this.#places, this.#capacity] = [lanes, slots, places, capacity];
    this.#maskPrompts();
  }

  #maskPrompts(): void {
    const longest = this.#shared[0]!.shape[1]!;
    const width = longest + this.#capacity;
    const masks = new Float32Array(this.#lanes.length * width);
    this.#lanes.forEach(({ prompt }, lane) => {
      masks.fill(HIDDEN, lane * width + this.#promptLengths[prompt]!, lane * width + longest);
    });
    const lanes = this.#lanes.flatMap((_, lane) => new Array<number>(this.#slots * this.#heads.query).fill(lane));
    this.#promptMask?.free();
    this.#promptMask = tidy(() => gather(floats(masks, [this.#lanes.length, width]), integers(lanes))).hold();
  }

  /** Rows of the head table for each slot, and the way back. An empty slot reads row 0, and its result is unused. */
  #indices(members: Member[]) {
    const { query, kv } = this.#heads;
    const [perToken, group] = [headsPerToken(this.#heads), query / kv];
    const keys = new Int32Array(this.#lanes.length * kv * this.#slots);
    const queries = new Int32Array(keys.length * group);
    const outputs = new Int32Array(members.length * query);
    members.forEach(({ id }, token) => {
      for (let head = 0; head < query; head++) {
        const kvHead = Math.floor(head / group);
        const matrix = this.#places.get(id)! + kvHead * this.#slots;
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

  /** Attention for one new token of each member, layer by layer. It lasts as long as the current scope. */
  advance(members: Member[]): (table: Tensor, layer: number) => Tensor {
    const { query, kv, size } = this.#heads;
    const at = this.#indices(members);
    const [longest, capacity] = [this.#shared[0]!.shape[1]!, this.#capacity];
    const [matrices, lanes, group] = [at.keys.rows, this.#lanes.length * kv, query / kv];
    this.#length++;
    const mask = add(
      this.#promptMask!,
      floats(new Float32Array(longest + capacity).fill(HIDDEN, longest + this.#length)),
    );
    return (table, layer) =>
      tidy(() => {
        const [keys, values] = [this.#own[2 * layer]!, this.#own[2 * layer + 1]!];
        overwriteRows(reshape(keys, [-1, size]), at.written, gather(table, at.keys));
        overwriteRows(reshape(values, [-1, size]), at.written, gather(table, at.values));
        const queries = gather(table, at.queries);
        const scores = [
          reshape(matMul(reshape(queries, [lanes, -1, size]), this.#shared[2 * layer]!, 'right'), [-1, longest]),
          reshape(matMul(queries, keys, 'right'), [-1, capacity]),
        ];
        const [onPrompt, onOwn] = split(softmax(add(concat(scores, 1), mask)), [longest, capacity], 1);
        const fromPrompt = matMul(reshape(onPrompt!, [lanes, -1, longest]), this.#shared[2 * layer + 1]!);
        const fromOwn = matMul(reshape(onOwn!, [matrices, group, capacity]), values);
        const mixed = add(reshape(fromPrompt, [-1, size]), reshape(fromOwn, [-1, size]));
        return reshape(gather(mixed, at.outputs), [-1, query * size]);
      });
  }
}
