/**
 * The layers that act on each token separately, on [tokens, width] matrices. Given a tape, each records its backward
 * step there. `dy` is the gradient at a layer's output, and `dx` at its input.
 */
import {
  add,
  columnSum,
  concat,
  isFewRows,
  matMul,
  mul,
  rowMean,
  rsqrt,
  sigmoid,
  split,
  square,
  sub,
  transposed,
  weightTimes,
} from './ops.ts';
import { Parameter } from './parameter.ts';
import type { Tape } from './tape.ts';
import { type Tensor, tidy } from './tensor.ts';

export interface Norm {
  weight: Parameter;
  /** With a bias it is a LayerNorm, without one an RMSNorm. */
  bias?: Parameter;
  epsilon: number;
}

/** One linear module, or several with the same input fused into one, such as q, k and v. */
export interface Linear {
  weight: Parameter;
  /** GPT-2 stores [input, output]; the others store [output, input]. */
  inputFirst: boolean;
  bias?: Parameter;
  /**
   * The fused LoRA factors. `down`, [modules * rank, inputs], stacks the A matrices. `up`, [outputs, modules * rank],
   * is block diagonal, with the B matrices as blocks.
   */
  lora?: { down: Parameter; up: Parameter; scale: number };
}

export function normalise(x: Tensor, { weight, bias, epsilon }: Norm, tape?: Tape): Tensor {
  return tidy(() => {
    const centred = bias ? sub(x, rowMean(x)) : x;
    const scale = rsqrt(add(rowMean(square(centred)), epsilon));
    const unit = mul(centred, scale);
    tape?.record([unit, scale], (dy, gradients) => {
      gradients.add(weight, () => columnSum(mul(dy, unit)));
      gradients.add(bias, () => columnSum(dy));
      const dUnit = mul(dy, weight.value);
      const across = sub(dUnit, mul(unit, rowMean(mul(dUnit, unit))));
      return mul(bias ? sub(across, rowMean(dUnit)) : across, scale);
    });
    const y = mul(unit, weight.value);
    return bias ? add(y, bias.value) : y;
  });
}

/** [tokens, inputs] to [tokens, outputs]. `adapter` says whether the LoRA factors are applied. */
export function project(x: Tensor, linear: Linear, adapter: boolean, tape?: Tape): Tensor {
  const { weight, inputFirst, bias } = linear;
  const lora = adapter ? linear.lora : undefined;
  return tidy(() => {
    let y = matMul(x, weight.value, inputFirst ? 'none' : 'right');
    if (bias) y = add(y, bias.value);
    const low = lora && mul(matMul(x, lora.down.value, 'right'), lora.scale);
    tape?.record([x, low], (dy, gradients) => {
      gradients.add(weight, () => (inputFirst ? matMul(x, dy, 'left') : matMul(dy, x, 'left')));
      gradients.add(bias, () => columnSum(dy));
      const dx = matMul(dy, weight.value, inputFirst ? 'right' : 'none');
      if (!lora) return dx;
      const dLow = mul(matMul(dy, lora.up.value), lora.scale);
      gradients.add(lora.up, () => lora.up.withoutGaps(matMul(dy, low!, 'left')));
      gradients.add(lora.down, () => matMul(dLow, x, 'left'));
      return add(dx, matMul(dLow, lora.down.value));
    });
    return lora ? add(y, matMul(low!, lora.up.value, 'right')) : y;
  });
}

export function mergeAdapter({ lora, ...linear }: Linear): Linear {
  if (!lora) return linear;
  const weight = new Parameter(linear.weight.placement, false);
  weight.value = tidy(() => {
    const [down, up] = [mul(lora.down.value, lora.scale), lora.up.value];
    return add(linear.weight.value, linear.inputFirst ? matMul(down, up, 'both') : matMul(up, down));
  });
  return { ...linear, weight };
}

/** silu(gate) * up. `x` is [tokens, 2 * hidden], with the gate in the first half. */
export function swiglu(x: Tensor, tape?: Tape): Tensor {
  return tidy(() => {
    const [gate, up] = split(x, [x.width / 2, x.width / 2], 1) as [Tensor, Tensor];
    const s = sigmoid(gate);
    const silu = mul(gate, s);
    const y = mul(silu, up);
    if (!tape) return y;
    // With s = sigmoid(gate): up * silu'(gate) = up * s * (1 + gate * (1 - s)) = y + s * (up - y)
    const slope = add(y, mul(s, sub(up, y)));
    tape.record([slope, silu], (dy) => concat([mul(dy, slope), mul(dy, silu)], 1));
    return y;
  });
}

/**
 * A faster gated feed-forward layer for decoding, with no backward pass. The activations are kept transposed, as [2 *
 * hidden, tokens], which saves a transpose and lets the split avoid a copy. Undefined unless there are few tokens (see
 * `isFewRows`) and the layers have no bias or adapter.
 */
export function gatedByColumns(x: Tensor, up: Linear, down: Linear, adapter: boolean): Tensor | undefined {
  const isPlain = ({ bias, inputFirst, lora }: Linear): boolean => !bias && !inputFirst && !(adapter && lora);
  if (!isFewRows(x, up.weight.value) || !isPlain(up) || !isPlain(down)) return undefined;
  return tidy(() => {
    const widened = weightTimes(up.weight.value, x, 'right');
    const [gate, value] = split(widened, [widened.rows / 2, widened.rows / 2], 0) as [Tensor, Tensor];
    return transposed(weightTimes(down.weight.value, mul(mul(gate, sigmoid(gate)), value), 'none'));
  });
}

/** GELU's tanh approximation, computed as x * sigmoid(2u), since (1 + tanh(u)) / 2 = sigmoid(2u). */
export function geluTanh(x: Tensor, tape?: Tape): Tensor {
  const linear = 2 * Math.sqrt(2 / Math.PI);
  const cubic = 0.044715 * linear;
  return tidy(() => {
    const squared = square(x);
    const s = sigmoid(mul(x, add(mul(squared, cubic), linear)));
    const y = mul(x, s);
    if (!tape) return y;
    const slope = add(s, mul(sub(y, mul(y, s)), add(mul(squared, 3 * cubic), linear)));
    tape.record([slope], (dy) => mul(dy, slope));
    return y;
  });
}
