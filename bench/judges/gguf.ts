/** Just enough of GGUF to give llama.cpp a SmolLM2 folder, with its bf16 weights as they are. */
import { readFile, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { openWeights } from '../../models/weights/safetensors.ts';

const ALIGNMENT = 32;
const [UINT32, INT32, FLOAT32, STRING, ARRAY] = [4, 5, 6, 8, 9];
const [F32_TENSOR, BF16_TENSOR] = [0, 30];
const [NORMAL_TOKEN, CONTROL_TOKEN] = [1, 3];
const NAMES = {
  'model.embed_tokens': 'token_embd',
  'model.norm': 'output_norm',
  'model.layers': 'blk',
  input_layernorm: 'attn_norm',
  post_attention_layernorm: 'ffn_norm',
  'self_attn.q_proj': 'attn_q',
  'self_attn.k_proj': 'attn_k',
  'self_attn.v_proj': 'attn_v',
  'self_attn.o_proj': 'attn_output',
  'mlp.gate_proj': 'ffn_gate',
  'mlp.up_proj': 'ffn_up',
  'mlp.down_proj': 'ffn_down',
};

const bytes = ({ buffer }: ArrayBufferView): Buffer => Buffer.from(buffer);
const u32 = (value: number): Buffer => bytes(Uint32Array.of(value));
const u64 = (value: number): Buffer => bytes(BigUint64Array.of(BigInt(value)));
const text = (value: string): Buffer => Buffer.concat([u64(Buffer.byteLength(value)), Buffer.from(value)]);
const padded = (data: Buffer): Buffer => Buffer.concat([data], Math.ceil(data.length / ALIGNMENT) * ALIGNMENT);

const whole = (value: number): Buffer[] => [u32(UINT32), u32(value)];
const real = (value: number): Buffer[] => [u32(FLOAT32), bytes(Float32Array.of(value))];
const words = (value: string): Buffer[] => [u32(STRING), text(value)];
const list = (type: number, items: Buffer[]): Buffer[] => [
  u32(ARRAY),
  u32(type),
  u64(items.length),
  Buffer.concat(items),
];

async function metadataOf(folder: string): Promise<{ entries: Record<string, Buffer[]>; headSize: number }> {
  const read = async (name: string) => JSON.parse(await readFile(join(folder, `${name}.json`), 'utf8'));
  const [config, { model, added_tokens: added }, { chat_template: template }] = await Promise.all(
    ['config', 'tokenizer', 'tokenizer_config'].map(read),
  );
  const tokens = Object.keys(model.vocab).sort((a, b) => model.vocab[a] - model.vocab[b]);
  const special = new Set(added.map(({ content }: { content: string }) => content));
  const entries = {
    'general.architecture': words('llama'),
    'llama.block_count': whole(config.num_hidden_layers),
    'llama.context_length': whole(config.max_position_embeddings),
    'llama.embedding_length': whole(config.hidden_size),
    'llama.feed_forward_length': whole(config.intermediate_size),
    'llama.attention.head_count': whole(config.num_attention_heads),
    'llama.attention.head_count_kv': whole(config.num_key_value_heads),
    'llama.attention.layer_norm_rms_epsilon': real(config.rms_norm_eps),
    'llama.rope.freq_base': real(config.rope_theta),
    'tokenizer.ggml.model': words('gpt2'),
    'tokenizer.ggml.pre': words('smollm'),
    'tokenizer.ggml.tokens': list(STRING, tokens.map(text)),
    'tokenizer.ggml.token_type': list(
      INT32,
      tokens.map((token) => u32(special.has(token) ? CONTROL_TOKEN : NORMAL_TOKEN)),
    ),
    'tokenizer.ggml.merges': list(
      STRING,
      model.merges.map((pair: string | string[]) => text([pair].flat().join(' '))),
    ),
    'tokenizer.ggml.bos_token_id': whole(config.bos_token_id),
    'tokenizer.ggml.eos_token_id': whole(config.eos_token_id),
    'tokenizer.chat_template': words(template),
  };
  return { entries, headSize: config.hidden_size / config.num_attention_heads };
}

/**
 * Reorders a query or key projection's rows for RoPE: llama.cpp rotates adjacent dimensions, while transformers pairs
 * dimension i with i + headSize / 2.
 */
function interleaved(data: Buffer, rows: number, headSize: number): Buffer {
  const width = data.length / rows;
  const sourceOf = (row: number): number =>
    row - (row % headSize) + Math.floor((row % headSize) / 2) + (row % 2) * (headSize / 2);
  return Buffer.concat(
    Array.from({ length: rows }, (_, row) => data.subarray(sourceOf(row) * width, (sourceOf(row) + 1) * width)),
  );
}

export async function writeGguf(folder: string, file: string): Promise<void> {
  const [{ entries, headSize }, weights] = [await metadataOf(folder), await openWeights(folder)];
  const [infos, tensors]: [Buffer[], Buffer[]] = [[], []];
  let offset = 0;
  for (const [name, { shape, dtype }] of weights.tensors) {
    if (dtype !== 'BF16') throw new Error(`${name} is ${dtype}, and only bf16 is converted.`);
    const chunks: Uint8Array[] = [];
    if (shape.length === 1) chunks.push(bytes(await weights.read(name)));
    else for await (const chunk of weights.bytes(name)) chunks.push(Buffer.from(chunk));
    const data = Buffer.concat(chunks);
    tensors.push(padded(/[qk]_proj/.test(name) ? interleaved(data, shape[0]!, headSize) : data));
    const renamed = Object.entries(NAMES).reduce((partly, [from, to]) => partly.replace(from, to), name);
    const type = shape.length === 1 ? F32_TENSOR : BF16_TENSOR;
    infos.push(text(renamed), u32(shape.length), ...shape.toReversed().map(u64), u32(type), u64(offset));
    offset += tensors.at(-1)!.length;
  }
  await weights.close();
  const pairs = Object.entries(entries).flatMap(([key, value]) => [text(key), ...value]);
  const head = [Buffer.from('GGUF'), u32(3), u64(tensors.length), u64(Object.keys(entries).length), ...pairs, ...infos];
  await writeFile(file, [padded(Buffer.concat(head)), ...tensors]);
}
