/**
 * Handles to TensorFlow's tensors, and their lifetimes. Native memory is not garbage-collected, so every tensor belongs
 * to a scope, and is freed when that scope closes.
 */
import { messageOf, OutOfMemoryError } from '../../core/errors.ts';
import type { Attribute } from './addon-api.ts';
import { FLOAT, INT32 } from './addon-api.ts';
import { binding } from './binding.ts';

type Scope = Set<Tensor>;

// The stack of open scopes. The first belongs to the current engine call, and each `tidy` adds one.
const scopes: Scope[] = [];
const constants = new Map<string | number, Tensor>();
let lastCall: Promise<unknown> = Promise.resolve();

export class Tensor {
  readonly id: number;
  readonly shape: readonly number[];
  #scope: Scope | undefined;
  #freed = false;

  constructor(id: number, shape: readonly number[]) {
    // The binding's ids are 32-bit. Once they wrap around, new tensors would be mistaken for old ones.
    if (id < 0) throw new Error('This process has used up its tensor ids. The stage has to resume in a new one.');
    this.id = id;
    this.shape = shape;
    this.#moveTo(scopes.at(-1));
  }

  get rows(): number {
    return this.shape[0]!;
  }

  get width(): number {
    return this.shape.at(-1)!;
  }

  get size(): number {
    return this.shape.reduce((product, length) => product * length, 1);
  }

  floats(): Float32Array {
    return binding.tensorDataSync(this.id) as Float32Array;
  }

  integers(): Int32Array {
    return binding.tensorDataSync(this.id) as Int32Array;
  }

  /** Keeps it until it is freed or the engine call ends, however that call ends. */
  hold(): this {
    return this.#moveTo(scopes[0]);
  }

  /** Keeps it until it is freed. */
  persist(): this {
    return this.#moveTo(undefined);
  }

  /** If it belongs to this closing scope, moves it to the enclosing one. */
  leave(scope: Scope): void {
    if (this.#scope === scope) this.#moveTo(scopes.at(-2));
  }

  free(): void {
    if (this.#freed) return;
    this.#freed = true;
    this.#moveTo(undefined);
    binding.deleteTensor(this.id);
  }

  #moveTo(scope: Scope | undefined): this {
    this.#scope?.delete(this);
    this.#scope = scope?.add(this);
    return this;
  }
}

function closeScope(): void {
  for (const tensor of scopes.pop()!) tensor.free();
}

/**
 * Frees the tensors that `work` creates, except the one that it returns and any on which it calls `hold` or `persist`.
 */
export function tidy<T>(work: () => T): T {
  const scope: Scope = new Set();
  scopes.push(scope);
  try {
    const result = work();
    if (result instanceof Tensor) result.leave(scope);
    return result;
  } finally {
    closeScope();
  }
}

/** Returns `change(old)`, and frees `old` and any intermediate tensors. */
export function replaceTensor(old: Tensor, change: (old: Tensor) => Tensor): Tensor {
  const result = tidy(() => change(old));
  old.free();
  return result;
}

/** Runs `work` after all earlier engine calls, and then frees every tensor that it created and did not persist. */
export function engineCall<T>(work: () => Promise<T>): Promise<T> {
  const result = lastCall.then(async () => {
    scopes.push(new Set());
    try {
      return await work();
    } catch (error) {
      throw asEngineError(error);
    } finally {
      constants.clear();
      closeScope();
    }
  });
  lastCall = result.catch(() => {});
  return result;
}

export function free(owners: Iterable<{ free(): void } | undefined>): void {
  for (const owner of owners) owner?.free();
}

/** TensorFlow and V8 give a failed allocation no error type or code, so it is recognised by its message. */
function asEngineError(error: unknown): unknown {
  const message = messageOf(error);
  if (!/OOM when allocating|out of memory|ResourceExhausted|failed to allocate|allocation failed/i.test(message)) {
    return error;
  }
  const advice = 'Lower microBatch, the number of samples or the lengths, or train with lora.';
  return new OutOfMemoryError(`The engine ran out of memory. ${advice} (${message.replace(/\s+/g, ' ').trim()})`);
}

export function execute(op: string, inputs: Tensor[], attributes: Attribute[] = [], outputs = 1): Tensor[] {
  const ids = inputs.map((input) => input.id);
  const results = binding.executeOp(op, attributes, ids, outputs);
  return results.map(({ id, shape }) => new Tensor(id, shape));
}

/** The tensor may share memory with `values`, which must not change afterwards. */
export function floats(values: Float32Array | number[], shape: readonly number[] = [values.length]): Tensor {
  const array = values instanceof Float32Array ? values : new Float32Array(values);
  return new Tensor(binding.createTensor(shape, FLOAT, array), shape);
}

export function integers(values: Int32Array | readonly number[], shape: readonly number[] = [values.length]): Tensor {
  const array = values instanceof Int32Array ? values : new Int32Array(values);
  return new Tensor(binding.createTensor(shape, INT32, array), shape);
}

/** A tensor that is cached by key for the rest of the engine call. The caller must not free it. */
export function constant(key: string | number, make: () => Tensor): Tensor {
  let tensor = constants.get(key);
  if (!tensor) {
    tensor = make().hold();
    constants.set(key, tensor);
  }
  return tensor;
}
