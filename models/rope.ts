/** Computes the frequencies of rotary position embeddings (RoPE) from config.json, as transformers does. */
import { InputError } from '../core/errors.ts';
import { isObject, type JsonObject } from './json-file.ts';

/** Rotary position embeddings, with any context scaling already applied. */
export interface Rope {
  kind: 'default' | 'linear' | 'llama3' | 'yarn';
  theta: number;
  /** Radians per position for each of the headDim / 2 pairs. Dimension i pairs with i + headDim / 2. */
  frequencies: number[];
  /** Multiplies both cosine and sine. It is 1 except under yarn. */
  amplitude: number;
}

type Setting = (key: string, fallback?: number) => number;

const clamp = (value: number): number => Math.min(1, Math.max(0, value));

/**
 * Llama 3's scaling: low frequencies are divided by `factor`, high ones are kept, and those between are blended.
 * `turns` is the number of full rotations that a pair makes over the context that the model was trained on.
 */
function llama3(frequencies: number[], setting: Setting, trainedContext: number): number[] {
  const [factor, low, high] = [setting('factor'), setting('low_freq_factor'), setting('high_freq_factor')];
  return frequencies.map((frequency) => {
    const turns = (trainedContext * frequency) / (2 * Math.PI);
    const kept = high === low ? Number(turns > low) : clamp((turns - low) / (high - low));
    return frequency * (kept + (1 - kept) / factor);
  });
}

/**
 * YaRN's scaling. Pairs that rotate more than `beta_fast` times over the trained context keep their frequency, those
 * that rotate less than `beta_slow` times are slowed by `factor`, and a linear ramp joins the two. The constants are
 * those of transformers.
 */
function yarn(plain: Rope, settings: JsonObject, setting: Setting, trainedContext: number, factor: number): Rope {
  const pairs = plain.frequencies.length;
  const pairWithRotations = (turns: number) =>
    (pairs * Math.log(trainedContext / (2 * Math.PI * turns))) / Math.log(plain.theta);
  let [first, last] = [pairWithRotations(setting('beta_fast', 32)), pairWithRotations(setting('beta_slow', 1))];
  if (settings.truncate !== false) [first, last] = [Math.floor(first), Math.ceil(last)];
  [first, last] = [Math.max(first, 0), Math.min(last, 2 * pairs - 1)];
  const frequencies = plain.frequencies.map((frequency, pair) => {
    const slowed = clamp((pair - first) / (last - first || 0.001));
    return frequency * (1 - slowed + slowed / factor);
  });
  const gain = (scale: number) => (factor <= 1 ? 1 : 1 + 0.1 * scale * Math.log(factor));
  const usual =
    settings.mscale && settings.mscale_all_dim ? gain(setting('mscale')) / gain(setting('mscale_all_dim')) : gain(1);
  return { ...plain, kind: 'yarn', frequencies, amplitude: setting('attention_factor', usual) };
}

/** Reads transformers 5's `rope_parameters`, or the older `rope_theta` and `rope_scaling`. */
export function ropeOf(
  config: JsonObject,
  headDim: number,
  positions: number,
  place: string,
): Rope & { context: number } {
  const settings = [config.rope_scaling, config.rope_parameters].find(isObject) ?? {};
  const setting: Setting = (key, fallback) => {
    const value = settings[key] ?? config[key] ?? fallback;
    if (typeof value === 'number' && value > 0) return value;
    throw new InputError(`${place}: the RoPE setting ${key} must be a positive number.`);
  };
  if (setting('partial_rotary_factor', 1) !== 1 || headDim % 2 !== 0) {
    throw new InputError(`${place}: RoPE must turn the whole of a head, and a head's width must be even.`);
  }
  const theta = setting('rope_theta', 10_000);
  const frequencies = Array.from({ length: headDim / 2 }, (_, pair) => theta ** ((-2 * pair) / headDim));
  const plain = { kind: 'default' as const, theta, frequencies, amplitude: 1, context: positions };
  const trainedContext = setting('original_max_position_embeddings', positions);
  const kind = settings.rope_type ?? settings.type ?? 'default';
  if (kind === 'default') return plain;
  if (kind === 'linear') return { ...plain, kind, frequencies: frequencies.map((each) => each / setting('factor')) };
  if (kind === 'llama3') return { ...plain, kind, frequencies: llama3(frequencies, setting, trainedContext) };
  if (kind === 'yarn') {
    const factor = setting('factor', positions / trainedContext);
    const context = Math.max(positions, Math.floor(trainedContext * factor));
    return { ...yarn(plain, settings, setting, trainedContext, factor), context };
  }
  throw new InputError(`${place}: RoPE of type ${kind} is not supported. Supported: default, linear, llama3, yarn.`);
}
