import { join } from 'node:path';
import { describe, expect, test } from 'vitest';
import { taskFromRow } from '../../datasets/layouts/task.ts';
import { wireMessages } from '../../infra/endpoints/wire-messages.ts';
import { jsonl, readContent, readPath } from './files.ts';

const system = (content) => ({ role: 'system', content });
const user = (content, rest) => ({ role: 'user', content, ...rest });
const assistant = (content, rest) => ({ role: 'assistant', content, ...rest });
const result = (content, rest) => ({ role: 'tool', content, ...rest });
const said = (from, value, rest) => ({ from, value, ...rest });

const readCase = (name) => readPath(join(import.meta.dirname, '../cases', name));
const readRows = (rows, spec) => readContent('rows.jsonl', jsonl(rows), spec);
const tracesOf = async (rows, spec) => (await readRows(rows, spec)).tasks.map(({ traces }) => traces);

describe('the cases', () => {
  test('alpaca-history-dropped', async () => {
    const { tasks } = await readCase('alpaca-history-dropped/rows.jsonl');
    const prompt = [
      user('I have 9 plums and eat 3. How many are left?'),
      assistant('6'),
      user('And how many are left if I eat two more?'),
    ];
    expect(tasks).toMatchObject([{ prompt, trainedTurns: [1], answer: '4', traces: ['4'] }]);
  });

  test('chosen-as-one-message', async () => {
    const { tasks } = await readCase('chosen-as-one-message/rows.jsonl');
    expect(tasks).toMatchObject([{ prompt: [user('Suggest a name for a bakery.')], traces: ['The Morning Loaf'] }]);
  });

  test('masked-turn-trained', async () => {
    const { tasks } = await readCase('masked-turn-trained/rows.jsonl');
    expect(tasks).toMatchObject([{ prompt: [user('What is 6 times 7?')], answer: '42', traces: ['42'] }]);
  });

  test('rejected-replies-trained', async () => {
    const { tasks } = await readCase('rejected-replies-trained/rows.jsonl');
    expect(tasks).toMatchObject([
      { answer: 'Eight.', traces: ['Eight.'] },
      { answer: '', traces: [] },
    ]);
  });

  test('text-parts-with-value', async () => {
    const { tasks } = await readCase('text-parts-with-value/rows.jsonl');
    expect(tasks.map(({ traces }) => traces)).toEqual([['13'], ['144']]);
  });
});

describe('tool use reads the same from the layout of', () => {
  const parameters = { type: 'object', properties: { port: { type: 'string' } } };
  const tide = { name: 'tide', description: 'High water', parameters };
  const given = { port: 'Oban' };
  const asText = { name: 'tide', arguments: JSON.stringify(given) };
  const [question, reply] = [user('Q'), assistant('R')];
  const high = '{"high":5}';

  test.each(
    Object.entries({
      OpenAI: {
        tools: [{ type: 'function', function: tide }],
        messages: [question, assistant(null, { tool_calls: [{ id: 'a', function: asText }] }), result(high), reply],
      },
      "OpenAI's function_call": {
        functions: [tide],
        messages: [question, assistant(null, { function_call: asText }), { role: 'function', content: high }, reply],
      },
      'the Responses API': {
        tools: [{ type: 'function', ...tide }],
        input: [question, { type: 'function_call', ...asText }, { type: 'function_call_output', output: high }, reply],
      },
      ShareGPT: {
        tools: JSON.stringify([tide]),
        conversations: [
          said('human', 'Q'),
          said('function_call', JSON.stringify({ name: 'tide', arguments: given })),
          said('observation', high),
          said('gpt', 'R'),
        ],
      },
      Anthropic: {
        tools: [{ name: 'tide', description: 'High water', input_schema: parameters }],
        messages: [
          question,
          assistant([{ type: 'tool_use', id: 'a', name: 'tide', input: given }]),
          user([{ type: 'tool_result', tool_use_id: 'a', content: [{ type: 'text', text: high }] }]),
          reply,
        ],
      },
      Gemini: {
        tools: [{ functionDeclarations: [tide] }],
        contents: [
          { role: 'user', parts: [{ text: 'Q' }] },
          { role: 'model', parts: [{ functionCall: { name: 'tide', args: given } }] },
          { role: 'user', parts: [{ functionResponse: { name: 'tide', response: { high: 5 } } }] },
          { role: 'model', parts: [{ text: 'R' }] },
        ],
      },
      'Parquet, with the nulls of other rows': {
        tools: [{ ...tide, parameters: { ...parameters, properties: { ...parameters.properties, city: null } } }],
        messages: [
          user('Q', { tool_calls: null }),
          assistant('', { tool_calls: [{ function: { name: 'tide', arguments: { ...given, city: null } } }] }),
          result(high, { tool_calls: [] }),
          reply,
        ],
      },
      'a turn that lists the tools': {
        messages: [user('Q', { tools: [tide] }), assistant('', { tool_calls: [asText] }), result({ high: 5 }), reply],
      },
    }),
  )('%s', (_, row) => {
    const { prompt, trainedTurns, traces } = taskFromRow(row);
    const withoutIds = JSON.parse(JSON.stringify(prompt, (key, value) => (key === 'id' ? undefined : value)));
    expect({ prompt: withoutIds, trainedTurns, traces }).toEqual({
      prompt: [
        user('Q', { tools: [tide] }),
        assistant('', { calls: [{ name: 'tide', arguments: given }] }),
        result(high),
      ],
      trainedTurns: [1],
      traces: ['R'],
    });
  });
});

test('results that arrive out of order follow the order of their calls', () => {
  const calls = ['a', 'b'].map((id) => ({ id, function: { name: 'tide', arguments: {} } }));
  const results = ['b', 'a'].map((id) => result(id, { tool_call_id: id }));
  const { prompt } = taskFromRow({ messages: [user('Q'), assistant('', { tool_calls: calls }), ...results] });
  expect(prompt.slice(2)).toEqual([result('a'), result('b')]);
});

test.each(
  Object.entries({
    'history as JSON text': { instruction: 'Q2', output: 'R2', history: '[["Q", "R"]]' },
    'history as Python tuples': { query: 'Q2', response: 'R2', history: "[('Q', 'R')]" },
    'history as messages': { prompt: 'Q2', response: 'R2', chat_history: [user('Q'), assistant('R')] },
    'history as exchanges': { prompt: 'Q2', response: 'R2', history: [{ question: 'Q', answer: 'R' }] },
    'texts in alternation': { conversations: ['Q', 'R', 'Q2', 'R2'] },
    'an object of lists': { conversations: { from: ['human', 'gpt', 'human', 'gpt'], value: ['Q', 'R', 'Q2', 'R2'] } },
    'a NumPy array, printed': {
      messages: `[{'role': 'user', 'content': 'Q'}\n {'role': 'assistant', 'content': 'R'}
        {'role': 'user', 'content': 'Q2'}\n {'role': 'assistant', 'content': 'R2'}]`,
    },
    LangChain: { messages: ['Q', 'R', 'Q2', 'R2'].map((content, i) => ({ type: i % 2 ? 'ai' : 'human', content })) },
    'a pair with no prompt column': {
      chosen: [user('Q'), assistant('R'), user('Q2'), assistant('R2')],
      rejected: [user('Q'), assistant('R'), user('Q2'), assistant('Bad')],
    },
    "HH's dialogues": { chosen: '\n\nHuman: Q\n\nAssistant: R\n\nHuman: Q2\n\nAssistant: R2', rejected: 'Bad' },
  }),
)('every turn is read from %s', (_, row) => {
  const prompt = [user('Q'), assistant('R'), user('Q2')];
  expect(taskFromRow(row)).toMatchObject({ prompt, trainedTurns: [1], traces: ['R2'] });
});

test('a line of JSONL may be a bare list of messages', async () => {
  const rows = ['R', 'R2'].map((reply) => [system('S'), user('Q'), assistant(reply)]);
  expect(await tracesOf(rows)).toEqual([['R'], ['R2']]);
  expect(await tracesOf(rows.slice(1))).toEqual([['R2']]);
});

test.each([
  { messages: [user('Q'), assistant('R', { reasoning_content: 'T' })] },
  { messages: [user('Q'), assistant('R', { reasoning_content: '', reasoning: 'T' })] },
  { messages: [user('Q'), assistant('<think>\nT\n</think>\n\nR', { thinking: 'T' })] },
  { messages: [user('Q'), assistant([{ type: 'thinking', thinking: 'T' }, 'R'])] },
  { messages: [user('Q'), assistant([{ reasoningContent: { reasoningText: { text: 'T' } } }, { text: 'R' }])] },
  { messages: [user('Q'), assistant('R', { reasoning_details: [{ type: 'reasoning.text', text: 'T' }] })] },
  { messages: [user('Q'), assistant('T', { channel: 'analysis' }), assistant('R', { channel: 'final' })] },
  { instruction: 'Q', reasoning: 'T', output: 'R' },
  { input: [user('Q')], reasoning: 'on', output: '<think>\nT\n</think>\n\nR' },
])('reasoning is kept, once: %j', (row) => {
  expect(taskFromRow(row)).toMatchObject({ prompt: [user('Q')], answer: 'R', traces: ['<think>\nT\n</think>\n\nR'] });
});

describe('masks', () => {
  test.each([{ weight: 0 }, { weight: '0.0' }, { loss: false }, { train: false }, { masked: true }, { label: 'bad' }])(
    'a turn with %j is seen and not trained',
    (mask) => {
      const task = taskFromRow({ messages: [user('Q'), assistant('Bad', mask), user('Again'), assistant('R')] });
      expect([task.prompt[1], task.trainedTurns, task.traces]).toEqual([assistant('Bad'), undefined, ['R']]);
    },
  );

  test('a gold answer keeps its question when the last turn is masked', () => {
    const messages = [user('Q'), assistant('R'), user('Q2'), assistant('81', { weight: 0 })];
    expect(taskFromRow({ messages, answer: 72 })).toMatchObject({
      prompt: messages.slice(0, 3),
      trainedTurns: [1],
      answer: '72',
      traces: [],
    });
  });

  test('beside a completion, the turns of the prompt are not trained', () => {
    const task = taskFromRow({ prompt: [user('Q'), assistant('R'), user('Q2')], completion: [assistant('R2')] });
    expect([task.trainedTurns, task.traces]).toEqual([undefined, ['R2']]);
  });
});

describe('good and bad labels', () => {
  const layouts = [
    (reply) => ({ messages: [user('Q'), assistant('Hm'), user('Well?'), assistant(reply)] }),
    (reply) => ({ prompt: 'Q', completion: reply }),
    (reply) => ({ instruction: 'Q', output: reply }),
  ];

  test.each([
    ['label', true, false],
    ['label', 1, 0],
    ['label', 'good', 'bad'],
    ['kto_tag', 'True', 'False'],
    ['correct', true, false],
    ['chosen', true, false],
    ['rejected', false, true],
    ['feedback', 'thumbs_up', 'thumbs_down'],
    ['reward', 1, -1],
    ['weight', 1, 0],
  ])('%s of %j or %j', async (column, good, bad) => {
    for (const layout of layouts) {
      const pair = [
        { ...layout('Hello there'), [column]: good },
        { ...layout('Go away'), [column]: bad },
      ];
      const { tasks } = await readRows([...pair, ...pair]);
      expect(tasks[2]).toMatchObject({ answer: 'Hello there', traces: ['Hello there'] });
      expect([tasks[3].answer, tasks[3].traces, tasks[3].trainedTurns]).toEqual(['', [], undefined]);
    }
  });

  test('an answer that is marked as bad is not the gold answer', async () => {
    const rows = [true, false].map((label) => ({ question: 'Q', answer: '2 + 2 = 5. The answer is 5.', label }));
    expect((await readRows(rows)).tasks[1]).toMatchObject({ answer: '', traces: [] });
  });

  test.each([
    [{ label: true }, { label: false }],
    [
      { response: 'It is, so yes.', label: true },
      { response: 'It is not, so no.', label: false },
    ],
    [
      { response: 'One', label: 1 },
      { response: 'None', label: 0 },
      { response: 'Two', label: 2 },
    ],
  ])('labels that are the answers stay so: %j', async (...rows) => {
    const { tasks } = await readRows(rows.map((row) => ({ question: 'Q', ...row })));
    expect(tasks.map(({ answer }) => answer)).toEqual(rows.map(({ label }) => String(label)));
  });

  test('a score with more than two values rates nothing', async () => {
    expect(await tracesOf([0, 1, 5].map((score) => ({ prompt: 'Q', response: 'R', score })))).toEqual([
      ['R'],
      ['R'],
      ['R'],
    ]);
  });

  test('columns.label names the column, or says that there is none', async () => {
    const rows = [1, 0].map((reward) => ({ prompt: 'Q', response: 'R', reward, review: { ok: !reward } }));
    expect(await tracesOf(rows, { columns: { label: 'review.ok' } })).toEqual([[], ['R']]);
    expect(await tracesOf(rows, { columns: { label: false } })).toEqual([['R'], ['R']]);
  });
});

test.each([
  [{ messages: [user([{ type: 'image_url', image_url: { url: 'a.png' } }, 'Q'])] }, /other than text.*image_url/],
  [{ messages: [user('<image>Q')], images: ['a.png'] }, /has images/],
  [{ messages: [user('Q'), { role: 'critic', content: 'C' }] }, /role "critic"/],
  [{ messages: [user('Q'), assistant('R', { weight: 0.5 })] }, /weight is "0.5"/],
  [{ messages: [user('Q'), assistant([{ text: 'A', loss: false }, { text: 'B' }])] }, /part of a turn is masked/],
  [{ messages: [user('Q'), assistant('', { tool_calls: [{ name: 'f', arguments: '{"a":' }] })] }, /tool call is not/],
  [{ messages: [user('Q'), assistant(null, { function_calls: 'f(a=1)' })] }, /tool call is not/],
  [{ messages: [user('Q', { tool_calls: [{ name: 'f' }] })] }, /belongs to another role/],
  [{ messages: [user('Q')], tools: ['tide'] }, /tools is not a list of functions/],
  [{ instruction: 'Q', history: '[["Q", "R"' }, /history is neither/],
  [{ instruction: 'Q', history: 'User: Q\nAssistant: R' }, /history is neither/],
  [{ messages: [user(null), assistant('R'), result('5'), assistant('R2')] }, /with a user's turn/],
  [user('Q'), /single message/],
])('what cannot be represented makes a bad row: %j', (row, reason) => {
  expect(() => taskFromRow(row)).toThrow(reason);
});

test('a reply that is JSON, and prose in a column named history, stay what they are', () => {
  const output = '{"from": "Oban", "to": "Wick", "text": "By sea"}';
  expect(taskFromRow({ instruction: 'Q', output, history: 'Smoker' })).toMatchObject({
    prompt: [user('Q')],
    traces: [output],
  });
});

describe('columns are chosen once for a file', () => {
  test.each([
    ['emptyfallback.csv', /the answer is empty/],
    ['emptyprompt.csv', /is empty/],
  ])('in %s an empty cell makes a bad row', async (name, reason) => {
    const { bad } = await readCase(`tables/${name}`);
    expect(bad).toEqual([{ place: expect.stringContaining(name), reason: expect.stringMatching(reason) }]);
  });

  test('also where the empty cell is in the first row', async () => {
    const { pairs, bad } = await readContent('a.csv', 'question,text,answer,label\nQ,T,,7\nQ2,T,2,7\n');
    expect([pairs, bad.length]).toEqual([[['Q2', '2']], 1]);
  });

  test('a JSONL file may join datasets with names of their own', async () => {
    const rows = [
      { messages: [user('Q'), assistant('1')] },
      { instruction: 'Q', output: '2' },
      { prompt: 'Q', completion: '3' },
    ];
    expect(await tracesOf(rows)).toEqual([['1'], ['2'], ['3']]);
  });
});

test('an endpoint gets the calls, results and tools of a prompt as its API takes them', () => {
  const tools = [{ type: 'function', function: { name: 'tide' } }];
  const calls = [{ id: 'a', type: 'function', function: { name: 'tide', arguments: '{"port":"Oban"}' } }];
  const messages = [user('Q'), assistant('', { tool_calls: calls }), result('5', { tool_call_id: 'a' })];
  expect(wireMessages(taskFromRow({ messages, tools }).prompt)).toEqual({ messages, tools });
});
