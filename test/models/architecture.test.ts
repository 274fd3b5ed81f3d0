import { existsSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { describe, expect, test } from 'vitest';
import { InputError } from '../../core/errors.ts';
import { initSchema } from '../../core/recipe/model-spec.ts';
import { architectureOf, readArchitecture } from '../../models/architecture.ts';
import { initModel } from '../../models/init.ts';
import { loraTargets } from '../../models/weights/adapter.ts';
import { openParameters } from '../../models/weights/parameters.ts';
import { temporaryFolder } from '../support/folders.ts';
import { editJson, expectRefusal, folderOf, readTensors, tinyModel } from './support.ts';

const llama = {
  model_type: 'llama',
  num_hidden_layers: 30,
  hidden_size: 576,
  num_attention_heads: 9,
  num_key_value_heads: 3,
  intermediate_size: 1536,
  vocab_size: 49152,
  max_position_embeddings: 8192,
  tie_word_embeddings: true,
};
const read = (changes) => architectureOf({ ...llama, ...changes }, 'config.json');

test('counts the parameters of SmolLM2-135M and of GPT-2', () => {
  expect(read({}).parameters).toBe(134_515_008);
  expect(architectureOf({ model_type: 'gpt2' }, 'config.json').parameters).toBe(124_439_808);
});

test.each([
  { type: 'linear', factor: 2 },
  { rope_type: 'llama3', factor: 8, low_freq_factor: 1, high_freq_factor: 4, original_max_position_embeddings: 512 },
  { rope_type: 'yarn', factor: 4 },
])('both spellings of %j agree', (scaling) => {
  const { rope } = read({ rope_theta: 5e5, rope_scaling: scaling });
  expect(read({ rope_parameters: { rope_theta: 5e5, ...scaling } }).rope).toEqual(rope);
  expect(rope.frequencies.at(-1) * scaling.factor * 5e5 ** (62 / 64)).toBeCloseTo(1, 12);
});

test('yarn lengthens the context', () => {
  expect(read({ rope_scaling: { type: 'yarn', factor: 4, original_max_position_embeddings: 8192 } }).context).toBe(
    32768,
  );
});

test('a sliding window that is off, unused or as long as the context is accepted', () => {
  const qwen = { model_type: 'qwen2', sliding_window: 64, use_sliding_window: true, max_window_layers: 2 };
  for (const change of [{ use_sliding_window: false }, { max_window_layers: 30 }, { sliding_window: 8192 }]) {
    expect(read({ ...qwen, ...change }).context).toBe(8192);
  }
});

test.each([
  [{ model_type: 'mistral' }, /mistral is not supported. Supported: llama, qwen2, qwen3, gpt2/],
  [{ architectures: ['LlamaForSequenceClassification'] }, /only causal/],
  [{ hidden_act: 'gelu' }, /hidden_act gelu/],
  [{ rope_scaling: { type: 'dynamic', factor: 2 } }, /Supported: default, linear, llama3, yarn/],
  [{ rope_scaling: { type: 'linear' } }, /factor must be/],
  [{ partial_rotary_factor: 0.5 }, /whole of a head/],
  [{ quantization_config: { bits: 4 } }, /quantised/],
  [{ model_type: 'qwen2', use_sliding_window: true, sliding_window: 64, max_window_layers: 2 }, /sliding window/],
  [{ num_key_value_heads: 2 }, /multiple of num_key_value_heads/],
  [{ hidden_size: '576' }, /hidden_size must be a positive integer/],
  [{ model_type: 'gpt2', activation_function: 'relu' }, /activation_function relu/],
  [{ model_type: 'gpt2', scale_attn_by_inverse_layer_idx: true }, /scale_attn_by_inverse_layer_idx/],
])('refuses %j', (changes, message) => {
  expect(() => read(changes)).toThrow(message);
  expect(() => read(changes)).toThrow(InputError);
});

test('LoRA targets match the end of a module name', () => {
  expect(loraTargets(read({}))).toHaveLength(210);
  expect(loraTargets(read({}), ['q_proj', 'mlp.up_proj'])).toHaveLength(60);
  expect(() => loraTargets(read({}), ['proj'])).toThrow(/no module proj. Choose from q_proj, k_proj/);
});

test('parameters are found without their prefix, and checked against the config', async () => {
  const folder = await tinyModel({ architecture: 'gpt2' });
  const tensors = await readTensors(folder);
  const old = Object.entries(tensors).map(([name, tensor]) => [name.replace('transformer.', ''), tensor]);
  await folderOf({ ...Object.fromEntries(old), 'h.0.attn.bias': [1] }, folder);
  const parameters = await openParameters(folder, await readArchitecture(folder));
  expect([...parameters.tensors.keys()]).toEqual(Object.keys(tensors));
  expect([...(await parameters.read('transformer.wpe.weight'))]).toEqual(tensors['transformer.wpe.weight'].values);
  await parameters.close();
  editJson(join(folder, 'config.json'), { n_positions: 64 });
  await expectRefusal(
    openParameters(folder, await readArchitecture(folder)),
    /wpe.weight of shape \[64,8\], but it is \[32,8\]/,
  );
});

describe('a new model', () => {
  test.each(['llama', 'qwen2', 'qwen3', 'gpt2'])('of %s depends on its seed alone', async (architecture) => {
    const bytes = async (seed) => readFileSync(join(await tinyModel({ architecture }, seed), 'model.safetensors'));
    expect((await bytes(1)).equals(await bytes(1))).toBe(true);
    expect((await bytes(1)).equals(await bytes(2))).toBe(false);
  });

  test('can be described without weights', async () => {
    const folder = temporaryFolder();
    await initModel(initSchema.parse({ kvHeads: 2 }), 1, folder, { weights: false });
    expect(await readArchitecture(folder)).toMatchObject({ kvHeads: 2, hidden: 192, context: 512, vocabulary: 260 });
    expect(existsSync(join(folder, 'model.safetensors'))).toBe(false);
  });

  test.each([{ heads: 3 }, { kvHeads: 3 }, { width: 6 }, { architecture: 'gpt2', kvHeads: 1 }])('refuses %j', (spec) =>
    expectRefusal(tinyModel(spec), /^model.init: /),
  );
});
