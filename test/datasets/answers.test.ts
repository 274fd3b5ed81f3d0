import { join } from 'node:path';
import { expect, test } from 'vitest';
import { commonVerifier, defaultVerifier, withDatabases } from '../../datasets/default-verifier.ts';
import { taskFromRow } from '../../datasets/layouts/task.ts';
import { pinDataset } from '../../datasets/pin.ts';
import { Access } from '../../infra/access.ts';
import { packageRoot } from '../../infra/own-modules.ts';
import { anything, folderWith, jsonl, readContent, readPath } from './files.ts';

const cases = join(packageRoot, 'test/cases');
const verl = (ground_truth) => ({ reward_model: { ground_truth } });

test.each([
  [{ answer: ['Washington', 'Washington DC'] }, 'Washington', ['Washington DC']],
  [
    { question: 'Is it Washington DC or Rome?', answer: ['Washington', 'Washington DC'] },
    'Washington',
    ['Washington DC'],
  ],
  [{ answer: ['4', 'four'] }, '4', ['four']],
  [{ answer: ['0.5', '1/2'] }, '0.5', ['1/2']],
  [{ targets: ['1992', '1993'] }, '1992', ['1993']],
  [{ answers: "['Oslo', 'Kristiania']" }, 'Oslo', ['Kristiania']],
  [{ answers: { text: ['Oslo', 'in Oslo', 'Oslo'] } }, 'Oslo', ['in Oslo']],
  [{ answer: { value: 'Oslo', aliases: ['Oslo', 'Kristiania'] } }, 'Oslo', ['Kristiania']],
  [{ answer: 'Oslo', answer_aliases: ['Kristiania'] }, 'Oslo', ['Kristiania']],
  [verl({ target: ['Oslo', 'Kristiania'] }), 'Oslo', ['Kristiania']],
  [verl('["Oslo", "Kristiania"]'), 'Oslo', ['Kristiania']],
  [{ answer: ['2', '3'] }, '["2","3"]', undefined],
  [{ answer: ['\\sqrt2', '-\\sqrt2'] }, '["\\\\sqrt2","-\\\\sqrt2"]', undefined],
  [{ question: 'Sort: pear fig', answer: ['fig', 'pear'] }, '["fig","pear"]', undefined],
])('a list is several accepted answers, unless its items are the parts of one: %j', (row, answer, aliases) => {
  const task = taskFromRow({ question: 'Q', ...row });
  expect([task.answer, task.aliases]).toEqual([answer, aliases]);
});

test("a plug-in's verifier is given a list whole", () => {
  expect(taskFromRow({ question: 'Q', answer: ['red', 'blue'] }, { verifier: 'mine' }).answer).toBe('["red","blue"]');
});

test("Spider's answer is the query, and not its parse tree", async () => {
  const { tasks } = await readPath(join(cases, 'spider-parse-tree-as-answer/rows.jsonl'));
  expect([tasks[0].answer, commonVerifier(tasks)]).toEqual(['SELECT count(*) FROM tree', 'sql']);
  const table = await readContent('dev.csv', 'db_id,question,query,sql\nshop,Q,SELECT 1,"{""select"": []}"\n');
  expect(table.pairs).toEqual([['Q', 'SELECT 1']]);
});

test('databases are found beside the questions, where the worker may read', () => {
  const folder = folderWith({ 'database/a/a.sqlite': '', 'test_database/b/b.sqlite': '' });
  const found = (verifier, file, access = anything) => withDatabases(verifier, join(folder, file), access);
  expect(found('sql', 'dev.json')).toEqual({ name: 'sql', folder: join(folder, 'database') });
  expect(found({ name: 'sql', maxSteps: 9 }, 'test.json')).toMatchObject({ folder: join(folder, 'test_database') });
  expect(found({ name: 'sql', folder: 'mine' }, 'dev.json').folder).toBe('mine');
  expect(found('sql', 'dev.json', new Access([join(folder, 'dev.json')]))).toBe('sql');
});

const verifierOf = async (path) => defaultVerifier(await pinDataset('train', { path }, anything));

test('the default verifier does not go by the first rows', async () => {
  expect(await verifierOf(join(cases, 'algebra-gets-exact/rows.jsonl'))).toBe('math');
  const rows = (count, answer) => Array.from({ length: count }, (_, i) => ({ question: `Q${i}`, answer }));
  const folder = folderWith({ 'sorted.jsonl': jsonl([...rows(1200, 'yes'), ...rows(2400, '3/4')]) });
  expect(await verifierOf(join(folder, 'sorted.jsonl'))).toBe('math');
});

test.each([
  ['math', 'x+1', 't^2 - 25', '2x'],
  ['math', 'east', '\\frac12', 'odd'],
  ['exact', '1969', 'Paris', 'Marie Curie'],
  ['exact', '2024-01-02', 'A+', 'COVID-19'],
])('%s suits the answers %s, %s and %s', (verifier, ...answers) => {
  expect(commonVerifier(answers.map((answer) => taskFromRow({ question: 'Q', answer })))).toBe(verifier);
});

test('a few problems with options do not make a dataset multiple choice', () => {
  const rows = [
    { question: 'Q\n(A) 1 (B) 2', answer: 'B' },
    { question: 'Q\n(A) 3 (B) 4', answer: 'A' },
  ];
  const tasks = [...rows, { question: 'Q', answer: '7' }].map((row) => taskFromRow(row));
  expect([commonVerifier(tasks.slice(0, 2)), commonVerifier(tasks)]).toEqual(['choice', 'math']);
});

test.each([
  ['puzzles.jsonl', '{"target": 98, "nums": [44, 19, 35]}\n'],
  ['puzzles.csv', 'target,nums\n98,[44 19 35]\n'],
])('a Countdown puzzle with no prompt is given one: %s', async (name, content) => {
  const { tasks } = await readContent(name, content);
  expect([tasks[0].prompt[0].content, commonVerifier(tasks)]).toEqual([
    expect.stringContaining('Make 98 from 44, 19, 35'),
    'countdown',
  ]);
});

test("verl's Countdown rows get countdown, and a sum whose target is its answer does not", async () => {
  expect(await verifierOf(join(cases, 'countdown-files/rows.jsonl'))).toBe('countdown');
  expect(commonVerifier([taskFromRow({ question: 'Add 2 and 3', nums: [2, 3], target: 5 })])).toBe('math');
});
