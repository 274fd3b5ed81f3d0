import { readFileSync } from 'node:fs';
import { gzipSync } from 'node:zlib';
import { describe, expect, test } from 'vitest';
import { jsonl, readContent, readPath } from './files.ts';

const pairs = [
  ['Zoë has 20 pies, and gets "7" more.\nHow many?', '27'],
  ['Half of 5?', '2.5'],
];
const rows = pairs.map(([question, answer]) => ({ question, answer: Number(answer) }));
const quoted = `"${pairs[0][0].replaceAll('"', '""')}"`;
const table = (d, header = `question${d}answer`) => `${header}\n${quoted}${d}27\nHalf of 5?${d}2.5\n`;
const utf16 = (text) => Buffer.from(`\uFEFF${text}`, 'utf16le');
const byNumber = (name) => ({ ...rows.map((row) => row[name]) });
const goodRows = (count) => jsonl(Array.from({ length: count }, (_, i) => ({ question: `Q${i}`, answer: i })));
const fixture = (name) => new URL(`../fixtures/datasets/${name}`, import.meta.url).pathname;

describe('files as people save them', () => {
  test.each([
    ['plain.jsonl', jsonl(rows)],
    ['windows.jsonl', `\uFEFF${jsonl(rows).replaceAll('\n', '\r\n\r\n')}`],
    ['utf16.jsonl', utf16(jsonl(rows))],
    ['joined.jsonl', `\uFEFF${jsonl([rows[0]])}\uFEFF${jsonl([rows[1]])}`],
    ['floats.jsonl', jsonl(rows).replace(':27', ':27.0')],
    ['commas.jsonl', jsonl(rows).replaceAll('}\n', ',},\n')],
    ['fenced.jsonl', `\`\`\`json\n${jsonl(rows)}\`\`\`\n`],
    ['list.jsonl', JSON.stringify(rows)],
    ['indented.jsonl', rows.map((row) => JSON.stringify(row, null, 2)).join('\n')],
    ['lines.json', jsonl(rows)],
    ['commented.json', `// by hand\n${JSON.stringify(rows, null, 2)}`],
    ['wrapped.json', JSON.stringify({ version: 1, data: rows })],
    ['keyed.json', JSON.stringify({ a: rows[0], b: rows[1] }, null, 1)],
    ['pandas.json', JSON.stringify({ question: byNumber('question'), answer: byNumber('answer') })],
    ['zipped.jsonl.gz', gzipSync(jsonl(rows))],
    ['zipped-without-a-name', gzipSync(jsonl(rows))],
    ['plain.csv', table(',')],
    ['plain.tsv', table('\t')],
    ['semicolons.csv', `sep=;\n${table(';')}`],
    ['excel.txt', utf16(table('\t').replaceAll('\n', '\r\n'))],
    ['big-endian.csv', utf16(table(',')).swap16()],
    ['mac.jsonl', jsonl(rows).replaceAll('\n', '\r')],
    ['mac.csv', table(',').replaceAll('\n', '\r')],
    ['header.csv', table(',', ' QUESTION , Final Answer')],
    ['titled.csv', `Problem,\nExported today\n\n${table(',')}`],
    ['gaps.csv', `${table(',')},\n\n,,\nquestion,answer\n`],
    ['floats.csv', table(',').replace(',27', ',27.0')],
    ['zipped.csv.gz', gzipSync(table(','))],
  ])('%s', async (name, content) => {
    expect(await readContent(name, content)).toMatchObject({ pairs, bad: [] });
  });

  test('a legacy code page is named, and read once it is stated', async () => {
    const content = Buffer.from('question,answer\nZo\xEB\x92s \x80?,1\n', 'latin1');
    await expect(readContent('a.csv', content)).rejects.toThrow(/a.csv: the text is not UTF-8.*set encoding/);
    expect((await readContent('a.csv', content, { encoding: 'windows-1252' })).pairs).toEqual([['Zoë’s €?', '1']]);
  });

  test('so is UTF-16 with no byte-order mark', async () => {
    const content = Buffer.from('question,answer\nQ,1\n', 'utf16le');
    await expect(readContent('a.csv', content)).rejects.toThrow(/set encoding to utf-16le/);
    expect((await readContent('a.csv', content, { encoding: 'utf-16le' })).pairs).toEqual([['Q', '1']]);
  });

  test('U+FFFD in valid text is kept', async () => {
    expect((await readContent('a.jsonl', '{"question":"\uFFFD?","answer":1}')).pairs).toEqual([['\uFFFD?', '1']]);
  });

  test('points between thousands are never guessed', async () => {
    const content = 'question;answer\nA?;12.000\n';
    await expect(readContent('a.csv', content)).rejects.toThrow(/12.000 may have points between its thousands/);
    expect((await readContent('a.csv', content, { decimal: ',' })).pairs).toEqual([['A?', '12000']]);
    expect((await readContent('a.csv', content, { decimal: '.' })).pairs).toEqual([['A?', '12']]);
  });

  test('a table may hold lists as pandas writes them', async () => {
    const { pairs } = await readContent('a.csv', `question,choices,answer\nWhose?,"['mine', ""Ann's""]",1\n`);
    expect(pairs).toEqual([["Whose?\n\nA. mine\nB. Ann's", 'B']]);
  });

  test('numbers keep their digits', async () => {
    const answers = [
      '123456789012345678901234567890',
      '-9007199254740993',
      '1e21',
      '1e-7',
      '123456789.0123456789',
      '6.02e23',
      '-Infinity',
    ];
    const { tasks } = await readContent(
      'a.jsonl',
      answers.map((answer) => `{"question":"Q","answer":${answer}}`).join('\n'),
    );
    expect(tasks.map(({ answer }) => answer)).toEqual([
      answers[0],
      answers[1],
      '1000000000000000000000',
      '0.0000001',
      answers[4],
      '602000000000000000000000',
      '-Infinity',
    ]);
  });

  test.each(['snappy', 'zstd'])('Parquet (%s) gives rows that survive JSON, across row groups', async (codec) => {
    const { tasks, bad } = await readPath(fixture(`${codec}.parquet`));
    expect(tasks.map(({ answer }) => answer)).toEqual(['9007199254740993', '27', '-4']);
    expect(bad).toEqual([{ place: `${fixture(`${codec}.parquet`)}:3`, reason: 'the answer is empty' }]);
    expect(tasks[0].row).toMatchObject({
      share: 0.1,
      day: '2020-01-02',
      extra: { index: 0, tags: [1, 2] },
    });
    expect(JSON.parse(JSON.stringify(tasks))).toEqual(tasks);
  });
});

describe('bad input', () => {
  test.each([
    ['{"question": "cut', /not valid JSON/],
    ['[1, 2]', /must be a JSON object/],
    ['{"question": "Q", "answer": NaN}', /answer is empty/],
    ['{"question": " ", "answer": 1}', /question is empty/],
    [`{"question": "Q", "answer": ${'['.repeat(20_000)}${']'.repeat(20_000)}}`, /nests more than 64/],
    [`{"question": "${'x'.repeat(200_000)}", "answer": 1}`, /more than 100000 characters; raise maxRowSize/],
  ])('row %# is set aside with its line', async (line, reason) => {
    const content = Buffer.from(`${goodRows(2)}\n${line}\n${goodRows(1)}`, 'latin1');
    const { tasks, bad } = await readContent('a.jsonl', content, { maxRowSize: 100_000 });
    expect(tasks).toHaveLength(3);
    expect(bad).toEqual([{ place: expect.stringMatching(/a\.jsonl:4$/), reason: expect.stringMatching(reason) }]);
  });

  test("a table's lines count the breaks inside cells", async () => {
    const { bad } = await readContent('a.csv', `${table(',')}One, two,3\nBig?,1.23457E+15\n`, { maxBadRows: 0.5 });
    expect(bad.map(({ place }) => place.split(':').at(-1))).toEqual(['5', '6']);
    expect(bad[0].reason).toMatch(/3 cells and the header 2/);
    expect(bad[1].reason).toMatch(/spreadsheet has rounded/);
  });

  test('past the stated share, reading fails', async () => {
    expect((await readContent('a.jsonl', `${goodRows(18)}x\nx\n`)).bad).toHaveLength(2);
    await expect(readContent('a.jsonl', `${goodRows(17)}x\nx\n`)).rejects.toThrow(
      /2 of the 19 rows.*maxBadRows.*a.jsonl:18/s,
    );
    await expect(readContent('a.jsonl', `${goodRows(99)}x\n`, { maxBadRows: 0 })).rejects.toThrow(/1 of the 100/);
  });

  test.each([
    ['a.jsonl', '', /has no rows/],
    ['a.jsonl', Buffer.from(`${goodRows(5000)}{"question": "caf\xE9"}`, 'latin1'), /not UTF-8/],
    ['a.jsonl', '{"riddle": "Q"}', /no prompt column is recognised among riddle; set columns.prompt/],
    ['a.json', '[{"question": "Q"},\n{"question": "R', /starts on line 2 is never closed/],
    ['a.json', JSON.stringify({ train: rows, test: rows }), /several lists of rows \(train, test\)/],
    ['a.csv', 'What is 1+1?,2\n', /no header names a prompt column/],
    ['a.csv', 'question,answer,answer\nQ,1,2\n', /two columns named answer/],
    ['a.csv', 'question,answer\n"Q,1\nR,2\n', /quote in the row on line 2 is never closed/],
    ['a.csv', 'PK\x03\x04', /workbook/],
    ['a.jsonl.gz', gzipSync(goodRows(500)).subarray(0, 300), /damaged or cut short/],
    ['a.parquet', 'version https://git-lfs.github.com/spec/v1\n', /Git LFS pointer/],
    ['a.parquet', readFileSync(fixture('zstd.parquet')).subarray(0, 500), /not a whole Parquet file/],
  ])('file %# is refused with the cause', async (name, content, message) => {
    await expect(readContent(name, content)).rejects.toMatchObject({
      name: 'InputError',
      message: expect.stringMatching(message),
    });
  });
});
