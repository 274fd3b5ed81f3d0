import { join } from 'node:path';
import { describe, expect, test } from 'vitest';
import { ConversationError } from '../../core/text/chat-format.ts';
import { readTranscript, writeTranscript } from '../../core/text/transcript.ts';
import { parseJson } from '../../datasets/formats/json-value.ts';
import { taskFromRow } from '../../datasets/layouts/task.ts';
import { loadChatFormat } from '../../models/chat/chat.ts';
import { copyOf, editJson, readJson } from './support.ts';

const qwen3 = join(import.meta.dirname, '../fixtures/chat/qwen3');

/** A model whose template has special tokens of its own, and which stops at `ends`. */
function formatOf(template, { ends = [], ...chat } = {}) {
  const folder = copyOf(qwen3);
  const { added_tokens: known, model } = readJson(folder, 'tokenizer.json');
  const first = Math.max(...Object.values(model.vocab), ...known.map(({ id }) => id)) + 1;
  const spellings = [...new Set(template.match(/<\|\w+\|>/g))].filter(
    (spelling) => !known.some((t) => t.content === spelling),
  );
  const added = spellings.map((content, i) => ({ ...known[0], id: first + i, content }));
  editJson(join(folder, 'tokenizer.json'), { added_tokens: [...known, ...added] });
  editJson(join(folder, 'config.json'), { eos_token_id: ends.map((end) => first + spellings.indexOf(end)) });
  return loadChatFormat(folder, { template, ...chat });
}

/** Each sequence's text, with its trained parts in «». */
function marked(chat, messages) {
  const trained = messages.flatMap(({ role }, i) => (role === 'assistant' ? [i] : []));
  const textOf = ({ tokens, trained: isTrained }) => (isTrained ? `«${chat.decode(tokens)}»` : chat.decode(tokens));
  return chat.trainingSequences(messages, trained).map((segments) => segments.map(textOf).join(''));
}

const user = (content, rest) => ({ role: 'user', content, ...rest });
const assistant = (content, rest) => ({ role: 'assistant', content, ...rest });
const thought = (reasoning, reply) => `<think>\n${reasoning}\n</think>\n\n${reply}`;
const parameters = { type: 'object', properties: { port: { type: 'string' } } };
const tide = { name: 'tide', description: 'High water', parameters };
const call = { name: 'tide', arguments: { port: 'Oban' } };
const looked = [user('Q', { tools: [tide] }), assistant('', { calls: [call] }), { role: 'tool', content: '5' }];

const TOOLS = '{% for t in tools or [] %}[{{ t.function.description }}]{% endfor %}';
const eachCall = (text) => `{% for t in m.tool_calls or [] %}{% set c = t.function %}${text}{% endfor %}`;
const turns = (body, start = '') =>
  `${start}{% for m in messages %}<|{{ m.role }}|>${body}<|end|>{% endfor %}{% if add_generation_prompt %}<|assistant|>{% endif %}`;

describe('several turns', () => {
  test('share one sequence, with calls and tools as the template writes them', async () => {
    const chat = await formatOf(turns(`{{ m.content }}${eachCall('{{ c.name }}{{ c.arguments | tojson }}')}`, TOOLS));
    expect(marked(chat, [...looked, assistant('R')])).toEqual([
      '[High water]<|user|>Q<|end|><|assistant|>«tide{"port": "Oban"}<|end|>»<|tool|>5<|end|><|assistant|>«R<|end|>»',
    ]);
  });

  test.each([
    ['JSON', '{{ c.arguments | tojson }}', 'f{"x": 1.0, "id": 1234567890123456789, "s": "2.0"}'],
    [
      'values',
      '{% for k, v in c.arguments | items %} {{ v if v is number else "text" }}{% endfor %}',
      'f 1.0 1234567890123456789 text',
    ],
  ])('keep the numbers of a stored call, where the template writes %s', async (_, form, written) => {
    const chat = await formatOf(turns(`{{ m.content }}${eachCall(`{{ c.name }}${form}`)}`));
    const json = '{"x": 1.0, "id": 1234567890123456789, "s": "2.0"}';
    for (const stored of [json, JSON.stringify(json)]) {
      const calling = `{"role": "assistant", "tool_calls": [{"name": "f", "arguments": ${stored}}]}`;
      const row = `[${JSON.stringify(user('Q'))}, ${calling}, {"role": "tool", "content": {"v": 2.0}}, ${calling}]`;
      const { prompt, traces } = taskFromRow({ messages: parseJson(row) });
      const call = `<|assistant|>«${written}<|end|>»`;
      expect(marked(chat, [...prompt, ...readTranscript(traces[0])])).toEqual([
        `<|user|>Q<|end|>${call}<|tool|>{"v":2.0}<|end|>${call}`,
      ]);
    }
  });

  test('are each trained with their reasoning, though the template drops it from history', async () => {
    const chat = await loadChatFormat(qwen3, {});
    const [first, second] = [thought('T', 'R'), thought('T2', 'R2')];
    const asked = (text) => `<|im_start|>user\n${text}<|im_end|>\n<|im_start|>assistant\n`;
    expect(marked(chat, [user('Q'), assistant(first), user('Q2'), assistant(second)])).toEqual([
      `${asked('Q')}«${first}<|im_end|>»`,
      `${asked('Q')}R<|im_end|>\n${asked('Q2')}«${second}<|im_end|>»`,
    ]);
  });
});

describe('what a template does not know', () => {
  test('tools, calls and results become plain text', async () => {
    const [text] = marked(await formatOf(turns('{{ m.content }}')), [...looked, assistant('R')]);
    expect(text).toMatch(/^<\|system\|>To use a tool.*High water/s);
    expect(text).toContain('«<tide>Oban</tide><|end|>»<|user|><result>5</result><|end|>');
  });

  test.each([
    "{% if m.role == 'system' %}{{ raise_exception('No') }}{% endif %}{{ m.content }}",
    "{% if m.role != 'system' %}{{ m.content }}{% endif %}",
  ])('a system prompt joins the first turn under %s', async (body) => {
    const chat = await formatOf(turns(body));
    expect(marked(chat, [{ role: 'system', content: 'S' }, user('Q'), assistant('R')])).toEqual([
      '<|user|>S\n\nQ<|end|><|assistant|>«R<|end|>»',
    ]);
  });

  test('a second call that it would leave out is refused', async () => {
    const chat = await formatOf(turns('{{ m.content }}{% if m.tool_calls %}{{ m.tool_calls[0] | tojson }}{% endif %}'));
    const twice = [user('Q'), assistant('', { calls: [call, call] })];
    expect(() => marked(chat, twice)).toThrow(ConversationError);
    expect(() => chat.promptTokens([...twice, looked[2], looked[2]])).toThrow(/leaves out a tool call/);
  });

  test('a list of tools that it fails on is reported, and not written some other way', async () => {
    const start = '{% if tools %}{{ tools | no_such_filter }}{% endif %}';
    const chat = await formatOf(turns(`{{ m.content }}${eachCall('{{ c | tojson }}')}`, start));
    expect(() => chat.promptTokens(looked)).toThrow(/no_such_filter/);
  });
});

describe('arguments', () => {
  const written = async (text, given) => {
    const chat = await formatOf(turns(`{{ m.content }}${eachCall(`{{ c.name }} ${text}`)}`));
    return /«tide (.*)<\|end\|>»/.exec(
      marked(chat, [user('Q'), assistant('', { calls: [{ ...call, arguments: given }] })]),
    )[1];
  };

  test("are JSON text where the template joins them to text, as DeepSeek-V3's does", async () => {
    expect(await written("{{ '`' + c.arguments + '`' }}", { port: 'é', days: 2 })).toBe('`{"port": "é", "days": 2}`');
  });

  test("are printed as Python's Jinja2 prints them", async () => {
    const text = '{% for v in c.arguments.values() %}{{ v }};{% endfor %}';
    expect(await written(text, { a: true, b: null, c: [1, "it's"], d: { e: false } })).toBe(
      `True;None;[1, "it's"];{'e': False};`,
    );
  });
});

/** In the manner of gpt-oss: channels, and another end token for a call, for the last turn and for earlier turns. */
const CHANNELS = [
  TOOLS,
  "{% for m in messages %}{% if m.role != 'assistant' %}<|start|>{{ m.role }}<|message|>{{ m.content }}<|end|>{% else %}",
  '{% set final = loop.last and not add_generation_prompt %}',
  '{% if m.thinking and (final or m.tool_calls) %}<|start|>assistant<|channel|>analysis<|message|>{{ m.thinking }}<|end|>{% endif %}',
  eachCall(
    '<|start|>assistant to=functions.{{ c.name }}<|channel|>commentary<|message|>{{ c.arguments | tojson }}<|call|>',
  ),
  "{% if not m.tool_calls %}<|start|>assistant<|channel|>final<|message|>{{ m.content }}{{ '<|return|>' if final else '<|end|>' }}{% endif %}",
  '{% endif %}{% endfor %}{% if add_generation_prompt %}<|start|>assistant{% endif %}',
].join('');

/** In the manner of GLM: a turn ends only where the next one opens. */
const UNCLOSED = [
  TOOLS,
  "{% for m in messages %}{{ {'user': '<|user|>', 'assistant': '<|assistant|>', 'tool': '<|observation|>'}[m.role] }}{{ m.content }}",
  eachCall(
    '<tool_call>{{ c.name }}{% for k, v in c.arguments | items %}<arg_key>{{ k }}</arg_key><arg_value>{{ v }}</arg_value>{% endfor %}</tool_call>',
  ),
  '{% endfor %}{% if add_generation_prompt %}<|assistant|>{% endif %}',
].join('');

test('under a template with channels, reasoning goes into its channel and comes back as a thinking block', async () => {
  const chat = await formatOf(CHANNELS);
  const tokens = chat.responseTokens([user('Q')], thought('T', 'R'));
  expect(chat.decode(tokens)).toBe(
    '<|channel|>analysis<|message|>T<|end|><|start|>assistant<|channel|>final<|message|>R<|return|>',
  );
  expect(chat.responseText([user('Q')], tokens)).toBe(thought('T', 'R'));
});

test.each([
  [
    'harmony',
    CHANNELS,
    [],
    [
      ' to=functions.tide<|channel|>commentary<|message|>{"port": "Oban"}<|call|>',
      '<|start|>tool<|message|>5<|end|><|start|>assistant',
      '<|channel|>final<|message|>R<|return|>',
    ],
  ],
  [
    'glm',
    UNCLOSED,
    ['<|user|>', '<|observation|>'],
    [
      '<tool_call>tide<arg_key>port</arg_key><arg_value>Oban</arg_value></tool_call><|observation|>',
      '5<|assistant|>',
      'R<|user|>',
    ],
  ],
])('the %s form holds an episode', async (dialect, template, ends, texts) => {
  const chat = await formatOf(template, { ends, episode: { dataset: 'data', tools: [tide], described: true } });
  const segments = chat.turns.segments([user('Q')], writeTranscript([...looked.slice(1), assistant('R')]));
  expect(chat.turns.dialect).toBe(dialect);
  expect(segments.map(({ tokens }) => chat.decode(tokens))).toEqual(texts);
  expect(chat.stopTokens).toContain(segments[0].tokens.at(-1));
  expect(chat.turns.read([user('Q')], segments[0].tokens)).toEqual({ turn: looked[1] });
});
