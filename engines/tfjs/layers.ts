/** The layers that act on each token alone, as [tokens, width] matrices. Each records its own gradient on the tape. */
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

/** One or more of the model's linear modules that read the same input, side by side. */
export interface Linear {
  weight: Parameter;
  /** GPT-2 stores [input, output]; the others store [output, input]. */
  inputFirst: boolean;
  bias?: Parameter;
  /** The modules' A matrices are stacked in `down`, and their B matrices lie along the diagonal of `up`. */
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

/** silu(gate) * up, from [gate, up]. */
export function swiglu(x: Tensor, tape?: Tape): Tensor {
  return tidy(() => {
    const [gate, up] = split(x, [x.width / 2, x.width / 2], 1) as [Tensor, Tensor];
    const open = sigmoid(gate);
    const silu = mul(gate, open);
    const y = mul(silu, up);
    if (!tape) return y;
    // up * silu'(gate) = up * open * (1 + gate * (1 - open)) = y + open * (up - y)
    const slope = add(y, mul(open, sub(up, y)));
    tape.record([slope, silu], (dy) => concat([mul(dy, slope), mul(dy, silu)], 1));
    return y;
  });
}

/**
 * Both projections and `swiglu`, for a few tokens and no tape. In between, each token is a column, which spares a
 * transposition and makes the split free. It gives nothing where that does not apply.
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

/** The tanh approximation, as x * sigmoid(2u), since (1 + tanh(u)) / 2 = sigmoid(2u). */
export function geluTanh(x: Tensor, tape?: Tape): Tensor {
  const linear = 2 * Math.sqrt(2 / Math.PI);
  const cubic = 0.044715 * linear;
  return tidy(() => {
    const squared = square(x);
    const open = sigmoid(mul(x, add(mul(squared, cubic), linear)));
    const y = mul(x, open);
    if (!tape) return y;
    const slope = add(open, mul(sub(y, mul(y, open)), add(mul(squared, 3 * cubic), linear)));
    tape.record([slope], (dy) => mul(dy, slope));
    return y;
  });
}
