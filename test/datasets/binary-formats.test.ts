/** The fixtures come from test/fixtures/datasets/make.py. */
import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { strFromU8, strToU8, unzipSync, zipSync } from 'fflate';
import { describe, expect, test } from 'vitest';
import { readRecords } from '../../datasets/formats/file.ts';
import { collect, folderWith, readContent, readPath } from './files.ts';

const fixture = (name: string): string => join(import.meta.dirname, '../fixtures/datasets', name);
const caseFile = (name: string): string => join(import.meta.dirname, '../cases/tables', name);

describe('values stay as stored', () => {
  const row = {
    answer: '-12345678901234567.89',
    small: '-0.05',
    day: '1969-07-20',
    local: '1969-12-31T23:59:59.123456',
    instant: '2020-09-13T12:26:40.000000001Z',
    clock: '09:30:00',
    count: '18446744073709551615',
    limit: '-Infinity',
    bytes: '/wA=',
    utf8: 'Zoë',
    level: 'easy',
    nested: [{ price: '2.50', shares: [0.1, null] }, null],
    prices: { tea: '1.10' },
  };
  const nulls = Object.fromEntries(Object.keys(row).map((name) => [name, null]));

  test.each(['typed.parquet', 'typed-integers.parquet', 'typed.arrow'])('%s', async (name) => {
    expect(await collect(readRecords(fixture(name)))).toEqual([
      { line: 1, row },
      { line: 2, row: nulls },
    ]);
  });

  test.each([
    ['dec.parquet', ['1.10', '0.07', '12345678901234567.89']],
    ['date.parquet', ['2024-03-01']],
  ])('%s', async (name, answers) => {
    expect((await readPath(caseFile(name))).tasks.map(({ answer }) => answer)).toEqual(answers);
  });
});

describe('a workbook', () => {
  test('is read from the sheet that has a table', async () => {
    const { tasks, bad } = await readPath(fixture('problems.xlsx'));
    expect(tasks[0].row.Question).toBe('  Two\nlines, "quoted"');
    expect(tasks.map(({ answer }) => answer)).toEqual(['27', '1.125', '007', '2020-01-02', '09:30:00', 'true', '5']);
    expect(bad).toEqual([{ place: `${fixture('problems.xlsx')}:11`, reason: 'the answer is empty' }]);
  });

  test('counts from 1904 also where the flag is spelt "true", as LibreOffice writes it', async () => {
    const parts = unzipSync(readFileSync(fixture('times-1904.xlsx')));
    const settings = strFromU8(parts['xl/workbook.xml']);
    expect(settings).toContain('date1904="1"');
    parts['xl/workbook.xml'] = strToU8(settings.replace('date1904="1"', 'date1904="true"'));
    const { pairs } = await readPath(folderWith({ 'a.xlsx': Buffer.from(zipSync(parts)) }));
    expect(pairs).toEqual((await readPath(fixture('times-1904.xlsx'))).pairs);
  });

  test.each([
    ['times.xlsx', ['50:30:00']],
    ['times-1904.xlsx', []],
  ])('%s keeps its times, and sets aside a number that was rounded', async (name, durations) => {
    const { tasks, bad } = await readPath(fixture(name));
    const moments = [10, 11, 12, 13].map((minute) => `2024-03-05T10:${minute}:00`);
    const others = ['10:10:00', '3.0', '602214076000000000000000'];
    expect(tasks.map(({ answer }) => answer)).toEqual([...moments, ...others, ...durations]);
    expect(bad).toMatchObject([{ reason: expect.stringMatching(/rounded the answer to 1.2345\d+E\+19/) }]);
  });

  test('with several tables needs sheet', async () => {
    const path = fixture('splits.xlsx');
    await expect(readPath(path)).rejects.toThrow(/several of its sheets hold tables \("train", "test"\). Set sheet/);
    await expect(readPath(path, { sheet: 'dev' })).rejects.toThrow(/no sheet "dev"/);
    expect((await readPath(path, { sheet: 'test' })).pairs).toEqual([['test', '2.5']]);
  });

  test('is not read beside its export, nor is its lock file', async () => {
    const workbook = readFileSync(fixture('problems.xlsx'));
    const folder = folderWith({
      'a.xlsx': workbook,
      'a.csv': 'question,answer\nQ,1',
      'b.xlsx': workbook,
      '~$b.xlsx': 'x',
    });
    expect((await readPath(folder)).tasks).toHaveLength(1 + 7);
  });
});

test('a folder from save_to_disk gives its shards in order, and never several splits', async () => {
  expect((await readPath(fixture('saved/train'))).pairs).toEqual([...'abc'].map((question) => [question, '1']));
  await expect(readPath(fixture('saved'))).rejects.toThrow(/several splits \(test, train\).*saved\/train/);
});

test('zstd is read across its frames', async () => {
  const { pairs } = await readPath(fixture('rows.jsonl.zst'));
  expect(pairs).toEqual(Array.from({ length: 600 }, (_, i) => [`Q${i}`, `${i}`]));
});

test('a zstd window of 2 GiB is not taken for damage', () =>
  expect(readContent('a.jsonl.zst', Buffer.from('28b52ffd00a81100007b7d'.padEnd(64, '0'), 'hex'))).rejects.toThrow(
    /zstd -d --long=31/,
  ));

test.each([
  ['rows.jsonl.zst', -20, /zstd data is damaged or cut short/],
  ['problems.xlsx', 2500, /not a whole .xlsx workbook/],
  ['typed.arrow', -200, /not a whole Arrow file/],
  ['saved/test/data-00000-of-00001.arrow', -20, /not a whole Arrow file/],
  ['lz4.arrow', undefined, /compressed with LZ4/],
])('%s up to byte %s is refused with the cause', async (name, end, message) => {
  const reading = readContent(name, readFileSync(fixture(name)).subarray(0, end));
  await expect(reading).rejects.toMatchObject({ name: 'InputError', message: expect.stringMatching(message) });
});
