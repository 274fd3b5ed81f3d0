/**
 * Fused parameters. The engine stores related tensors of a checkpoint, such as the q, k and v weights, as one, and this
 * file converts between the two forms.
 */
import type { TensorSource } from '../../models/weights/safetensors.ts';
import { concat, pad, slice } from './ops.ts';
import { floats, type Tensor, tidy } from './tensor.ts';

/** One tensor of a checkpoint file. */
export interface Part {
  name: string;
  shape: number[];
}

const VALUES_PER_WRITE = 2 ** 20;

export type ReadPart = (part: Part) => Promise<Float32Array>;

/** Where each part lies within the fused tensor. */
export interface Placement {
  shape: number[];
  /** Sorted by row. `begin` is the index of a part's first value on each axis. Values outside the parts are zero. */
  parts: (Part & { begin: number[] })[];
}

/** Concatenates the parts along the first axis. */
export function stacked(parts: Part[]): Placement {
  const rest = parts[0]!.shape.slice(1);
  let rows = 0;
  const placed = parts.map((part) => {
    rows += part.shape[0]!;
    return { ...part, begin: [rows - part.shape[0]!, ...rest.map(() => 0)] };
  });
  return { shape: [rows, ...rest], parts: placed };
}

/** A block-diagonal layout: part i takes the i-th block of columns, and starts at its `row`. */
export function diagonal(parts: (Part & { row: number })[], rows: number): Placement {
  const { shape } = parts[0]!;
  return {
    shape: [rows, parts.length * shape[1]!],
    parts: parts.map(({ row, ...part }, i) => ({ ...part, begin: [row, i * shape[1]!] })),
  };
}

/** Several of a file's tensors fused into one, so that one op does the work of several. */
export class Parameter {
  readonly placement: Placement;
  readonly trainable: boolean;
  /** Set by whoever loads the model, and replaced by the optimizer. */
  value!: Tensor;

  constructor(placement: Placement, trainable: boolean) {
    this.placement = placement;
    this.trainable = trainable;
  }

  /** A tensor of this parameter's shape, from its parts. */
  async assemble(read: ReadPart): Promise<Tensor> {
    const { shape, parts } = this.placement;
    const width = shape[1] ?? 1;
    const size = shape[0]! * width;
    let values: Float32Array | undefined;
    for (const part of parts) {
      const data = await read(part);
      if (data.length === size) return floats(data, shape);
      values ??= new Float32Array(size);
      const [row, column = 0] = part.begin as [number, number?];
      const length = (part.shape[1] ?? 1) === width ? data.length : part.shape[1]!;
      for (let i = 0; i * length < data.length; i++) {
        values.set(data.subarray(i * length, (i + 1) * length), (row + i) * width + column);
      }
    }
    return floats(values!, shape);
  }

  /** Splits a tensor of this parameter's shape into its parts for saving. They are read a few rows at a time. */
  sources(tensor: () => Tensor, suffix: string, signal?: AbortSignal): TensorSource[] {
    return this.placement.parts.map(({ name, shape, begin }) => ({
      name: name + suffix,
      shape,
      async *data() {
        const step = Math.ceil(VALUES_PER_WRITE / (shape[1] ?? 1));
        for (let row = 0; row < shape[0]!; row += step) {
          signal?.throwIfAborted();
          const rows = Math.min(step, shape[0]! - row);
          yield tidy(() => slice(tensor(), begin.with(0, begin[0]! + row), shape.with(0, rows)).floats());
        }
      },
    }));
  }

  /** Zeroes a gradient outside the parts, so that a block-diagonal parameter stays block diagonal. */
  withoutGaps(gradient: Tensor): Tensor {
    const { shape, parts } = this.placement;
    if (String(parts[0]!.shape) === String(shape)) return gradient;
    const columns = parts.map(({ begin, shape: partShape }) =>
      pad(slice(gradient, begin, partShape), 0, shape[0]! - begin[0]! - partShape[0]!, begin[0]),
    );
    return concat(columns, 1);
  }
}
