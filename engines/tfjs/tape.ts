/** Backpropagation. There is no general autodiff: each layer records a hand-written backward step on a tape. */
import { add } from './ops.ts';
import type { Parameter } from './parameter.ts';
import { free, type Tensor, tidy } from './tensor.ts';

/** What one `accumulate` call has summed so far. */
export class Gradients {
  readonly sums = new Map<Parameter, Tensor>();

  /** `compute` runs only if the parameter is trained. */
  add(parameter: Parameter | undefined, compute: () => Tensor): void {
    if (!parameter?.trainable) return;
    const before = this.sums.get(parameter);
    this.sums.set(parameter, tidy(() => (before ? add(before, compute()) : compute())).hold());
    before?.free();
  }
}

/** From the gradient of a layer's output to that of its input, which must be a new tensor. */
type Backward = (dy: Tensor, gradients: Gradients) => Tensor;

/** The backward steps of a chain of layers, with the activations that they need. */
export class Tape {
  readonly #steps: { saved: (Tensor | Tape)[]; backward: Backward }[] = [];

  /** How many floats of activations it holds. */
  get size(): number {
    return this.#steps.flatMap((step) => step.saved).reduce((total, item) => total + item.size, 0);
  }

  record(needed: (Tensor | Tape | undefined)[], backward: Backward): void {
    const saved = needed.flatMap<Tensor | Tape>((item) => (item instanceof Tape ? item : (item?.hold() ?? [])));
    this.#steps.push({ saved, backward });
  }

  free(): void {
    for (const { saved } of this.#steps) free(saved);
  }

  /** Can run only once, since it frees each step's activations as it goes. The caller still owns `dy`. */
  backward(dy: Tensor, gradients: Gradients): Tensor {
    let current = dy;
    for (const { saved, backward } of this.#steps.toReversed()) {
      const next = tidy(() => backward(current, gradients));
      if (current !== dy) current.free();
      free(saved);
      current = next;
    }
    return current;
  }
}
