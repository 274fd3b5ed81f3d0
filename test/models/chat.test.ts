import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { describe, expect, test } from 'vitest';
import { Access } from '../../infra/access.ts';
import { loadChatFormat } from '../../models/chat/chat.ts';
import { fetchModel, pinModel } from '../../models/sources/source.ts';
import { loadTokenizer } from '../../models/tokenizers/tokenizer.ts';
import { temporaryFolder } from '../support/folders.ts';
import { copyOf, editJson, expectRefusal, readJson, tinyModel } from './support.ts';

const fixture = (name) => join(import.meta.dirname, '../fixtures/chat', name);
const reference = readJson(fixture('expected.json'));
const question = [{ role: 'user', content: 'Why?' }];
const trace = '<think>\nBecause.\n</think>\n\nSo.';

async function expectSameAsTransformers(folder, expected) {
  const format = await loadChatFormat(folder, {});
  expect(reference.texts.map((text) => format.encode(text))).toEqual(expected.texts);
  expect(expected.texts.map((tokens) => format.decode(tokens))).toEqual(expected.decoded);
  if (!expected.prompts) return;
  expect(reference.chats.map((chat) => format.promptTokens(chat))).toEqual(expected.prompts);
  const [chat] = reference.chats;
  const direct = await loadChatFormat(folder, { templateArgs: { enable_thinking: false } });
  expect(direct.promptTokens(chat)).toEqual(expected.withoutThinking);
  if (format.responseText(chat, [])) return;
  const turn = [...format.promptTokens(chat), ...format.responseTokens(chat, reference.response)];
  expect(turn).toEqual(expected.answered.slice(0, turn.length));
  expect(format.decode(expected.answered.slice(turn.length)).trim()).toBe('');
  expect(format.stopTokens).toContain(turn.at(-1));
}

describe('token ids equal those of transformers', () => {
  test.each(Object.keys(reference.tiny))('%s', (name) => expectSameAsTransformers(fixture(name), reference.tiny[name]));

  test.skipIf(process.env.TEMPER_TEST_HUB !== '1').each(Object.keys(reference.hub))('%s', async (name) => {
    const folder = await fetchModel(await pinModel(name, new Access('anything')), { weights: false });
    await expectSameAsTransformers(folder, reference.hub[name]);
  });
});

describe('ending a turn', () => {
  test("stops on the template's token as well as the configured ones", async () => {
    const folder = copyOf(fixture('qwen2'));
    writeFileSync(join(folder, 'generation_config.json'), '{ "eos_token_id": [7, 8] }');
    const format = await loadChatFormat(folder, {});
    expect(format.stopTokens).toEqual([...format.encode('<|im_end|><|endoftext|>'), 7, 8]);
    expect(format.responseText(question, [...format.encode('Hi'), 8])).toBe('Hi');
  });

  test('keeps the closing token when it is also the padding token, and writes it once', async () => {
    const format = await loadChatFormat(fixture('llama-digits'), {});
    expect(format.decode(format.responseTokens(question, 'Hi'))).toBe('Hi<|im_end|>');
    expect(format.decode(format.responseTokens(question, 'Hi<|im_end|>'))).toBe('Hi<|im_end|>');
    expect(format.decode(format.responseTokens(question, ''))).toBe('<|im_end|>');
  });

  test('falls back to EOS when the template closes with plain text', async () => {
    const template = '{% for m in messages %}{{ m.content }}\n\n{% endfor %}';
    const format = await loadChatFormat(fixture('qwen2'), { template });
    expect(format.decode(format.responseTokens(question, 'Hi'))).toBe('Hi<|endoftext|>');
  });
});

describe('thinking', () => {
  test.each([
    ['qwen3', {}],
    ['qwen2-opens-thinking', {}],
  ])('a trace survives the template of %s with %j', async (name, chat) => {
    const format = await loadChatFormat(fixture(name), chat);
    expect(format.responseText(question, format.responseTokens(question, trace))).toBe(trace);
  });

  test('with thinking turned off, a trace is trained in the place of the empty block, and never after it', async () => {
    const format = await loadChatFormat(fixture('qwen3'), { templateArgs: { enable_thinking: false } });
    const [segments] = format.trainingSequences([...question, { role: 'assistant', content: trace }], [1]);
    expect(segments.map(({ tokens }) => format.decode(tokens))).toEqual([
      '<|im_start|>user\nWhy?<|im_end|>\n<|im_start|>assistant\n',
      `${trace}<|im_end|>`,
    ]);
    expect(format.decode(format.responseTokens(question, trace))).toBe('Because.\n\nSo.<|im_end|>');
  });

  test('a block that the prompt opened is not opened again, and is always closed', async () => {
    const format = await loadChatFormat(fixture('qwen2-opens-thinking'), {});
    const written = (response) => format.decode(format.responseTokens(question, response));
    expect(written(trace)).toBe('Because.\n</think>\n\nSo.<|im_end|>');
    expect(written('Because.\n</think>\n\nSo.')).toBe(written(trace));
    expect(written('So.')).toBe('\n</think>\n\nSo.<|im_end|>');
  });
});

describe('a model with no template', () => {
  test('gets the plain one', async () => {
    const format = await loadChatFormat(fixture('gpt2'), { system: 'Be brief.' });
    expect(format.decode(format.promptTokens(question))).toBe('System: Be brief.\n\nUser: Why?\n\nAssistant:\n');
    expect(format.decode(format.responseTokens(question, 'So.'))).toBe('So.<|endoftext|>');
  });

  test.each(['So.', '\n\nSo.', ' So.'])('starts with one BOS, and continues with %j exactly', async (response) => {
    const folder = copyOf(fixture('llama-pieces'));
    editJson(join(folder, 'tokenizer_config.json'), { chat_template: null });
    const format = await loadChatFormat(folder, {});
    const turn = [...format.promptTokens(question), ...format.responseTokens(question, response)];
    expect(format.decode(turn)).toBe(`<s>User: Why?\n\nAssistant:\n${response}</s>`);
  });
});

test.each(['gpt2', 'llama-pieces'])('%s: a token that would span the join is split there', async (name) => {
  const template = '{% for m in messages %}{{ m.content }}{% endfor %}';
  const format = await loadChatFormat(fixture(name), { template });
  const prompt = [{ role: 'user', content: 'A' }];
  const opening = format.promptTokens(prompt);
  expect(format.encode('Add').slice(0, opening.length)).not.toEqual(opening);
  expect(format.decode([...opening, ...format.responseTokens(prompt, 'dd').slice(0, -1)])).toBe('Add');
});

test("a task's own system prompt wins over the recipe's", async () => {
  const format = await loadChatFormat(await tinyModel(), { system: 'Ours' });
  expect(format.decode(format.promptTokens(question))).toBe('<|system|>Ours<|user|>Why?<|assistant|>');
  expect(format.decode(format.promptTokens([{ role: 'system', content: 'Own' }]))).toBe('<|system|>Own<|assistant|>');
});

test('a new model has a token per byte and three for an exchange', async () => {
  const format = await loadChatFormat(await tinyModel(), {});
  expect(format.promptTokens(question)).toEqual([258, ...Buffer.from('Why?'), 259]);
  expect(format.responseTokens(question, 'é \n')).toEqual([...Buffer.from('é \n'), 256]);
  expect(format.stopTokens).toEqual([256]);
});

test('the date in a template is fixed', async () => {
  const template =
    "{% if strftime_now is defined %}{{ strftime_now('%d %b %Y') }}{% endif %} {{ messages[0].content }}";
  const format = await loadChatFormat(fixture('gpt2'), { template });
  expect(format.decode(format.promptTokens(question))).toBe('26 Jul 2024 Why?');
});

test('ids that only pad the vocabulary decode to nothing', async () => {
  const format = await loadChatFormat(fixture('llama-pieces'), {});
  expect(format.decode([9999, ...format.encode('Add'), 9999])).toBe('Add');
  expect(format.decode([9999])).toBe('');
});

test('a caller cannot spoil a cached prompt, and a tokenizer is shared until its files change', async () => {
  const folder = copyOf(fixture('qwen2'));
  const format = await loadChatFormat(folder, {});
  const before = format.promptTokens(question).splice(0);
  expect(format.promptTokens(question)).toEqual(before);
  const tokenizer = await loadTokenizer(folder);
  expect(await loadTokenizer(folder)).toBe(tokenizer);
  writeFileSync(join(folder, 'chat_template.jinja'), 'changed');
  expect((await loadTokenizer(folder)).template).toBe('changed');
});

test.each([
  ['{% if %}', /chat.template is not valid Jinja/],
  ["{{ raise_exception('No, thanks') }}", /chat.template fails on the turns user, assistant: No, thanks/],
  ['chatml', /leaves out the user's message/],
])('refuses the template %s', (template, message) =>
  expectRefusal(loadChatFormat(fixture('gpt2'), { template }), message),
);

test('refuses a missing or broken tokenizer', async () => {
  const folder = temporaryFolder();
  await expectRefusal(loadChatFormat(folder, {}), /has no tokenizer.json/);
  writeFileSync(join(folder, 'tokenizer.json'), '{}');
  await expectRefusal(loadChatFormat(folder, {}), /not a tokenizer that can be loaded/);
});
