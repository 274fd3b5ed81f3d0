/** Conversions between fp32 and the floating-point types of safetensors. Narrowing rounds to nearest, ties to even. */
export type FloatType = 'F32' | 'F16' | 'BF16';

export function isFloatType(dtype: string): dtype is FloatType {
  return dtype === 'F32' || dtype === 'F16' || dtype === 'BF16';
}

/** The types as the command line names them, and as safetensors and config.json do. */
export const dtypes = {
  fp32: { stored: 'F32', config: 'float32' },
  fp16: { stored: 'F16', config: 'float16' },
  bf16: { stored: 'BF16', config: 'bfloat16' },
} as const;
export type Dtype = keyof typeof dtypes;

export function bytesOf(view: ArrayBufferView): Uint8Array {
  return new Uint8Array(view.buffer, view.byteOffset, view.byteLength);
}

const bitsOf = (values: Float32Array): Uint32Array => new Uint32Array(values.buffer, values.byteOffset, values.length);

/** Decodes fp16: 1 sign bit, 5 exponent bits with a bias of 15, and 10 fraction bits. */
function halfValue(half: number): number {
  const sign = half & 0x8000 ? -1 : 1;
  const exponent = (half >>> 10) & 0x1f;
  const fraction = half & 0x3ff;
  if (exponent === 0) return sign * fraction * 2 ** -24;
  if (exponent === 31) return fraction ? Number.NaN : sign * Number.POSITIVE_INFINITY;
  return sign * (1024 + fraction) * 2 ** (exponent - 25);
}

let halfValues: Float32Array | undefined;

/**
 * Converts 16-bit floats to fp32. `source` may be the upper half of `target`'s memory: each value is read before it is
 * overwritten.
 */
export function widen(source: Uint16Array, dtype: 'F16' | 'BF16', target: Float32Array): void {
  if (dtype === 'BF16') {
    const bits = bitsOf(target);
    const isAligned = source.byteOffset % 4 === 0;
    const pairs = isAligned ? new Int32Array(source.buffer, source.byteOffset, source.length >> 1) : new Int32Array();
    for (let i = 0; i < pairs.length; i++) {
      const pair = pairs[i]!;
      bits[i << 1] = pair << 16;
      bits[(i << 1) | 1] = pair & 0xffff0000;
    }
    for (let i = 2 * pairs.length; i < source.length; i++) bits[i] = source[i]! << 16;
    return;
  }
  halfValues ??= Float32Array.from({ length: 0x10000 }, (_, half) => halfValue(half));
  const table = halfValues;
  for (let i = 0; i < source.length; i++) target[i] = table[source[i]!]!;
}

/** Shifts right, rounding to nearest with ties to even. */
function shiftToEven(value: number, shift: number): number {
  return (value + (1 << (shift - 1)) - 1 + ((value >>> shift) & 1)) >>> shift;
}

/** The fp16 bits of a non-negative fp32 bit pattern. */
function halfMagnitude(magnitude: number): number {
  if (magnitude > 0x7f800000) return 0x7e00; // NaN
  if (magnitude >= 0x47800000) return 0x7c00; // 2^16 or more: infinity
  // 2^-14 or more: a normal number. The exponent's bias goes from 127 to 15, and 13 fraction bits are dropped.
  if (magnitude >= 0x38800000) return shiftToEven(magnitude - 0x38000000, 13);
  if (magnitude < 0x33000000) return 0; // Below 2^-25
  // A subnormal number: the implicit leading 1 is restored, and shifted down with the fraction.
  return shiftToEven((magnitude & 0x7fffff) | 0x800000, 126 - (magnitude >>> 23));
}

/** Converts fp32 to 16-bit floats. bf16 is the upper half of fp32's bits, and 0x7fc0 is its NaN. */
export function narrow(values: Float32Array, dtype: 'F16' | 'BF16'): Uint16Array {
  const bits = bitsOf(values);
  const result = new Uint16Array(values.length);
  for (let i = 0; i < bits.length; i++) {
    const sign = (bits[i]! >>> 16) & 0x8000;
    const magnitude = bits[i]! & 0x7fffffff;
    if (dtype === 'F16') result[i] = sign | halfMagnitude(magnitude);
    else result[i] = sign | (magnitude > 0x7f800000 ? 0x7fc0 : shiftToEven(magnitude, 16));
  }
  return result;
}

/** The least magnitude that rounds to infinity. */
const overflows = { F32: Number.POSITIVE_INFINITY, F16: 65_520, BF16: (2 - 2 ** -8) * 2 ** 127 };

/** Whether every value is a number, and stays finite as `dtype`. */
export function fitsIn(values: Float32Array, dtype: FloatType): boolean {
  const overflow = overflows[dtype];
  for (let i = 0; i < values.length; i++) if (!(Math.abs(values[i]!) < overflow)) return false;
  return true;
}
