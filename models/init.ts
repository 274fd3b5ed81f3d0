/** Creates a small, randomly initialised model, for a recipe's `model.init`. */
import { mkdir, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { InputError } from '../core/errors.ts';
import { Random } from '../core/random.ts';
import type { InitSpec } from '../core/recipe/model-spec.ts';
import { architectureOf, tensorShapes } from './architecture.ts';
import { type JsonObject, writeJson } from './json-file.ts';
import {
  byteChatTemplate,
  byteTokenizer,
  byteTokenizerConfig,
  byteVocabulary,
  endToken,
} from './tokenizers/byte-tokenizer.ts';
import { chunkSize } from './weights/chunks.ts';
import { sizeOf, weightsFile, writeSafetensors } from './weights/safetensors.ts';

/** The standard deviation of the initial weights: transformers' default `initializer_range`. */
const deviation = 0.02;
const specialIds = { bos_token_id: null, eos_token_id: endToken, pad_token_id: endToken };
const rotaryClasses = { llama: 'LlamaForCausalLM', qwen2: 'Qwen2ForCausalLM', qwen3: 'Qwen3ForCausalLM' };

function check({ architecture, width, heads, kvHeads = heads }: InitSpec): void {
  const refuse = (why: string) => new InputError(`model.init: ${why}.`);
  if (width % heads !== 0) throw refuse(`width (${width}) must be a multiple of heads (${heads})`);
  if (heads % kvHeads !== 0) throw refuse(`heads (${heads}) must be a multiple of kvHeads (${kvHeads})`);
  if (architecture === 'gpt2' && kvHeads !== heads) throw refuse('gpt2 has as many kvHeads as heads, so leave it out');
  if (architecture !== 'gpt2' && (width / heads) % 2 !== 0) throw refuse('width / heads must be even for RoPE');
}

function configOf(spec: InitSpec): JsonObject {
  const { architecture, layers, width, heads, kvHeads = heads, hidden = 3 * width, context } = spec;
  const shared = { model_type: architecture, vocab_size: byteVocabulary, tie_word_embeddings: true, dtype: 'float32' };
  if (architecture === 'gpt2') {
    const sizes = { n_layer: layers, n_embd: width, n_head: heads, n_inner: hidden, n_positions: context };
    const noDropout = { attn_pdrop: 0, embd_pdrop: 0, resid_pdrop: 0 };
    return { architectures: ['GPT2LMHeadModel'], ...shared, ...specialIds, ...sizes, ...noDropout };
  }
  return {
    architectures: [rotaryClasses[architecture]],
    ...shared,
    ...specialIds,
    num_hidden_layers: layers,
    hidden_size: width,
    num_attention_heads: heads,
    num_key_value_heads: kvHeads,
    head_dim: width / heads,
    intermediate_size: hidden,
    max_position_embeddings: context,
    hidden_act: 'silu',
    rms_norm_eps: 1e-6,
    rope_theta: 10_000,
  };
}

/** Biases start at zero, norms at one, and matrices at small normal values. */
async function* initialValues(name: string, shape: number[], seed: number): AsyncIterable<Float32Array> {
  if (shape.length === 1) return yield new Float32Array(sizeOf(shape)).fill(name.endsWith('.bias') ? 0 : 1);
  const random = new Random(seed, 'init', name);
  for (let left = sizeOf(shape); left > 0; left -= chunkSize) {
    yield new Float32Array(Math.min(left, chunkSize)).map(() => deviation * random.normal());
  }
}

/** Writes a complete Hugging Face folder for a new model with a byte-level tokenizer. */
export async function initModel(spec: InitSpec, seed: number, folder: string, { weights = true } = {}): Promise<void> {
  check(spec);
  const config = configOf(spec);
  const shapes = tensorShapes(architectureOf(config, 'model.init'));
  // transformers normalises the text of every Qwen2 model, whatever its files say.
  const normalizer = spec.architecture === 'qwen2' ? { type: 'NFC' } : null;
  await mkdir(folder, { recursive: true });
  await writeJson(join(folder, 'config.json'), config);
  await writeJson(join(folder, 'generation_config.json'), { eos_token_id: endToken, pad_token_id: endToken });
  await writeJson(join(folder, 'tokenizer.json'), { ...byteTokenizer(), normalizer });
  await writeJson(join(folder, 'tokenizer_config.json'), byteTokenizerConfig(spec.context));
  await writeFile(join(folder, 'chat_template.jinja'), byteChatTemplate);
  if (!weights) return;
  await writeSafetensors(
    join(folder, weightsFile),
    [...shapes].map(([name, shape]) => ({ name, shape, data: () => initialValues(name, shape, seed) })),
  );
}
