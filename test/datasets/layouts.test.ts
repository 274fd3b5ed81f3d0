import { expect, test } from 'vitest';
import { impliedVerifier } from '../../datasets/default-verifier.ts';
import { taskFromRow } from '../../datasets/layouts/task.ts';

const user = (content) => ({ role: 'user', content });
const assistant = (content) => ({ role: 'assistant', content });
const colours = 'Sky?\n\nA. red\nB. blue';

test.each([
  [
    'GSM8K',
    { question: 'Q', answer: '2*600=<<2*600=1200>>1200\n#### 1,200' },
    'Q',
    '1200',
    ['2*600=1200\n#### 1,200'],
    'math',
  ],
  [
    'MATH',
    { problem: 'Q', solution: 'So $\\boxed{\\frac{1}{2}}$.' },
    'Q',
    '\\frac{1}{2}',
    ['So $\\boxed{\\frac{1}{2}}$.'],
    'math',
  ],
  ['MATH-500', { problem: 'Q', solution: 'It is \\boxed x.', answer: 'x' }, 'Q', 'x', ['It is \\boxed x.'], 'math'],
  ['a boxed answer', { problem: 'Q', answer: '$\\boxed{7}$' }, 'Q', '7', [], 'math'],
  ['a zero', { question: 'Q', answer: 0 }, 'Q', '0', [], 'math'],
  ['a list of one', { question: 'Q', final_answer: ['3'] }, 'Q', '3', [], 'math'],
  ['prompt only', { prompt: [user('Q')], solution: '4' }, 'Q', '4', ['4'], 'math'],
  ['completion', { prompt: 'Q', completion: ' Paris' }, 'Q', 'Paris', ['Paris'], 'exact'],
  [
    'preference',
    { prompt: [user('Q')], chosen: [assistant('yes')], rejected: [assistant('no')] },
    'Q',
    'yes',
    ['yes'],
    'exact',
  ],
  ['a rejected completion', { prompt: 'Q', completion: 'no', label: false }, 'Q', '', [], 'exact'],
  [
    'messages',
    { messages: [user('Q'), assistant('<think>\\boxed{1}</think>two')] },
    'Q',
    'two',
    ['<think>\\boxed{1}</think>two'],
    'math',
  ],
  ['open-instruct', { messages: [user([{ type: 'text', text: 'Q' }])], ground_truth: 'a' }, 'Q', 'a', [], 'exact'],
  [
    'ShareGPT',
    {
      conversations: [
        { from: 'human', value: 'Q' },
        { from: 'gpt', value: 'R' },
      ],
    },
    'Q',
    'R',
    ['R'],
    'exact',
  ],
  [
    'Alpaca',
    { instruction: 'Do', input: 'this', output: 'done', text: 'Do this done' },
    'Do\n\nthis',
    'done',
    ['done'],
    'exact',
  ],
  [
    'verl',
    { data_source: 'math_dapo', prompt: [user('Q')], reward_model: { ground_truth: 'x+1' } },
    'Q',
    'x+1',
    [],
    'math',
  ],
  [
    'body and question',
    { Body: 'Ann has 3.', Question: 'How many?', Answer: 3.0 },
    'Ann has 3. How many?',
    '3',
    [],
    'math',
  ],
  ['SQuAD', { context: 'C', question: 'Q', answers: { text: ['a', 'a'] } }, 'C\n\nQ', 'a', [], 'exact'],
  [
    'HumanEval',
    { prompt: 'def f():\n', canonical_solution: '    return 1\n', test: 'T', entry_point: 'f' },
    'def f():\n',
    '',
    ['    return 1\n'],
    'python',
  ],
  [
    'MBPP',
    { text: 'Add.', code: 'C', test_list: ['assert f()'] },
    'Add.\n\nYour code should pass these tests:\nassert f()',
    '',
    ['C'],
    'python',
  ],
  ['IFEval', { key: 1, prompt: 'Q', instruction_id_list: ['a:b'], kwargs: [{}] }, 'Q', '', [], 'instructions'],
  [
    'AQuA',
    { question: 'Sky?', options: ['A)red', 'B)blue'], rationale: 'R', correct: 'B' },
    colours,
    'B',
    ['R'],
    'choice',
  ],
  ['MMLU', { question: 'Sky?', choices: ['red', 'blue'], answer: 1 }, colours, 'B', [], 'choice'],
  [
    'ARC',
    { question: 'Sky?', choices: { text: ['red', 'blue'], label: ['1', '2'] }, answerKey: '2' },
    colours,
    'B',
    [],
    'choice',
  ],
  [
    'a stem',
    {
      question: {
        stem: 'Sky?',
        choices: [
          { label: 'A', text: 'red' },
          { label: 'B', text: 'blue' },
        ],
      },
      answerKey: 'B',
    },
    colours,
    'B',
    [],
    'choice',
  ],
  ['HellaSwag', { ctx: 'Sky?', endings: ['red', 'blue'], label: '1' }, colours, 'B', [], 'choice'],
  ['WinoGrande', { sentence: 'Sky?', option1: 'red', option2: 'blue', answer: '2' }, colours, 'B', [], 'choice'],
  ['MathQA', { Problem: 'Sky?', options: 'a ) red , b ) blue', correct: 'b' }, colours, 'B', [], 'choice'],
  [
    'options by letter',
    { question: 'Sky?', options: { A: 'red', B: 'blue' }, answer: 'blue' },
    colours,
    'B',
    [],
    'choice',
  ],
  [
    'option columns',
    { Question: 'Sky?', 'Option A': 'red', 'Option B': 'blue', Answer: '(b)' },
    colours,
    'B',
    [],
    'choice',
  ],
  ['columns that are no options', { question: 'a+b?', a: 1, b: 2, answer: 3 }, 'a+b?', '3', [], 'math'],
])('%s', (_, row, prompt, answer, traces, verifier) => {
  const task = taskFromRow(row);
  expect(task).toEqual({ id: expect.any(String), prompt: [user(prompt)], answer, traces, row });
  expect(impliedVerifier(task)).toBe(verifier);
});

const verl = (ground_truth, ability) => ({ prompt: [user('Q')], ability, reward_model: { ground_truth } });
const cases = '{"inputs":["1"],"outputs":["2"]}';

test.each([
  [{ question: 'Q', answer: '9 (apples)' }, 'Q', '9 (apples)', 'math'],
  [{ question: 'Q', answer: '$4 n$' }, 'Q', '$4 n$', 'math'],
  [{ question: 'Q', answer: null, answer_number: 18 }, 'Q', '18', 'math'],
  [{ question: 'Q', answer: '5 + 6 = 11. The answer is 11.' }, 'Q', '11', 'math'],
  [{ question: 'Q', final_answer: ['$1$', '$2$'] }, 'Q', '$1$, $2$', 'math'],
  [{ question: 'Mean?', table: 'a | 2', answer: 2 }, 'a | 2\n\nMean?', '2', 'math'],
  [{ question: 'Q', answer: 2, test: true }, 'Q', '2', 'math'],
  [{ content: 'Q', answer: 2 }, 'Q', '2', 'math'],
  [{ prompt: 'Q', completion: '<thinking>\\boxed{1}</thinking>2' }, 'Q', '2', 'math'],
  [{ prompt: 'Q', completion: 'Not \\boxed{1}. <answer>2</answer>' }, 'Q', '2', 'math'],
  [{ input: 'Q\n(A) x\n(B) y', target: '(B)' }, 'Q\n(A) x\n(B) y', '(B)', 'choice'],
  [verl('["15"]', 'math'), 'Q', '15', 'math'],
  [verl('[1, 5]', 'math'), 'Q', '[1, 5]', 'math'],
  [verl({ target: ['Oslo', 'Kristiania'] }), 'Q', 'Oslo', 'exact'],
  [verl(cases, 'code'), 'Q', cases, 'python'],
  [{ description: 'Q', public_tests: { input: ['1'], output: ['2'] } }, 'Q', '', 'python'],
  [{ language: 'js', prompt: 'function f() {\n', tests: 'assert(f())' }, 'function f() {\n', '', 'javascript'],
  [{ db_id: 'shop', question: 'Q', query: 'SELECT 1' }, 'Q', 'SELECT 1', 'sql'],
  [{ sql_prompt: 'Q', sql_context: 'CREATE TABLE t(a)', sql: 'SELECT 1' }, 'CREATE TABLE t(a)\n\nQ', 'SELECT 1', 'sql'],
])('%j', (row, prompt, answer, verifier) => {
  const task = taskFromRow(row);
  expect([task.prompt, task.answer, impliedVerifier(task)]).toEqual([[user(prompt)], answer, verifier]);
});

test('a description does not stand in for an empty question', () => {
  expect(() => taskFromRow({ question: '', description: 'Easy', answer: 1 })).toThrow(/question is empty/);
});

test('a response that is truncated while thinking is no trace and gives no answer', () => {
  const row = { prompt: 'Q', completion: '<think>Perhaps \\boxed{1}, or' };
  expect(() => taskFromRow(row)).toThrow(/never closed/);
  expect(taskFromRow({ ...row, answer: 2 })).toMatchObject({ answer: '2', traces: [] });
});

test('a conversation keeps its earlier turns', () => {
  const earlier = [{ role: 'system', content: 'S' }, user('Q'), assistant('R'), user('Q2')];
  expect(taskFromRow({ messages: [...earlier, assistant('R2')] })).toMatchObject({ prompt: earlier, traces: ['R2'] });
});

test("of OpenR1's generations, only complete and verified ones are traces", () => {
  const row = {
    problem: 'Q',
    solution: 'human',
    answer: '1',
    generations: ['good', 'unfinished', 'wrong', 'judged', 'cut', '<think>open'],
    is_reasoning_complete: [true, false, true, true, true, true],
    correctness_math_verify: [true, true, false, false, true, true],
    correctness_llama: [null, null, false, true, null, null],
    finish_reasons: ['stop', 'stop', 'stop', 'stop', 'length', 'stop'],
    messages: [user('Q'), assistant('wrong')],
  };
  expect(taskFromRow(row)).toMatchObject({ answer: '1', traces: ['good', 'judged'] });
  expect(taskFromRow({ ...row, correctness_math_verify: [], correctness_llama: null }).traces).toEqual([]);
});

test('where the right option always comes first, its letter varies', () => {
  const letters = Array.from({ length: 30 }, (_, i) => {
    const row = { Question: 'Q', 'Correct Answer': `right ${i}`, 'Incorrect Answer 1': 'x', 'Incorrect Answer 2': 'y' };
    const { prompt, answer } = taskFromRow(row);
    expect(prompt[0].content).toContain(`${answer}. right ${i}`);
    return answer;
  });
  expect(new Set(letters)).toEqual(new Set('ABC'));
});

test('a number that may name two options is never guessed', () => {
  const row = { question: 'Q', options: ['2', '3', '1'], answer: '2' };
  expect(() => taskFromRow(row)).toThrow(/Set choiceAnswer/);
  expect(() => taskFromRow({ question: 'Q', options: ['x', 'y'], answer: 2 })).toThrow(/Set choiceAnswer/);
  expect(['text', 'from-1', 'from-0'].map((choiceAnswer) => taskFromRow(row, { choiceAnswer }).answer)).toEqual([
    ...'ABC',
  ]);
});

test('columns and a template override the layout', () => {
  const row = { question: 'ignored', Riddle: 'R', hint: 'H', meta: { gold: ['7'] }, steps: ['one', 'two'] };
  const columns = { prompt: ['riddle', 'hint'], answer: 'meta.gold.0', trace: 'steps', id: 'hint' };
  expect(taskFromRow(row, { columns })).toMatchObject({
    id: 'H',
    prompt: [user('R\n\nH')],
    answer: '7',
    traces: ['one', 'two'],
  });
  const template = '{{ riddle }} ({{prompt}}) in \\boxed{{}}';
  expect(taskFromRow(row, { template }).prompt).toEqual([user('R (ignored) in \\boxed{{}}')]);
  expect(() => taskFromRow(row, { template: '{{ridle}}' })).toThrow(/no column ridle; the row has question, Riddle/);
});
