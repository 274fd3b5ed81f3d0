import { join } from 'node:path';
import fc from 'fast-check';
import { describe, expect, test } from 'vitest';
import { StageData } from '../../attempts/data.ts';
import { InputError } from '../../core/errors.ts';
import { readCsv } from '../../datasets/formats/csv.ts';
import type { FileRecord, FileSpec } from '../../datasets/formats/record.ts';
import { pinDataset } from '../../datasets/pin.ts';
import { anything, collect, folderWith, readContent, readPath } from './files.ts';

const caseFile = (name: string): string => join(import.meta.dirname, '../cases/tables', name);
const answersOf = ({ pairs }: { pairs: string[][] }): string[] => pairs.map(([, answer]) => answer!);
const delimiters = [',', ';', '\t', '|'];

function read(text: string, spec: FileSpec = {}, chunkSize = 1 << 16): Promise<FileRecord[]> {
  async function* chunks(): AsyncIterable<string> {
    const characters = [...text];
    for (let at = 0; at < characters.length; at += chunkSize) yield characters.slice(at, at + chunkSize).join('');
  }
  return collect(readCsv(text, chunks, spec));
}

const cellsOf = (records: FileRecord[]): unknown[] => records.map((it) => ('row' in it ? Object.values(it.row) : it));

/** As RFC 4180 has it, and as Python's csv module and spreadsheets write. */
function written(rows: string[][], { delimiter = ',', ending = '\n', quotesAll = false }): string {
  const spell = (cell: string): string =>
    quotesAll || cell.includes(delimiter) || /["\r\n]/.test(cell) ? `"${cell.replaceAll('"', '""')}"` : cell;
  return rows.map((cells) => cells.map(spell).join(delimiter) + ending).join('');
}

describe('any table from a standard writer', () => {
  const cell = fc.string({ unit: fc.constantFrom(...'ab7 "\'\\,;|\t\n\r#é漢😀\uFFFD', '\r\n'), maxLength: 8 });
  const row = fc.tuple(cell, cell, cell).map(([before, after, note]) => [`${before}Q${after}`, note]);
  const rows = fc.array(row, { minLength: 1, maxLength: 6 });
  const style = fc.record({
    delimiter: fc.constantFrom(...delimiters),
    ending: fc.constantFrom('\n', '\r\n', '\r'),
    quotesAll: fc.boolean(),
  });
  const header = ['question', 'answer'];

  test('reads back cell for cell', () =>
    fc.assert(
      fc.asyncProperty(rows, style, fc.integer({ min: 1, max: 40 }), async (rows, style, chunkSize) => {
        const text = written([['question', 'note'], ...rows], style);
        expect(cellsOf(await read(text, {}, chunkSize))).toEqual(rows);
      }),
      { seed: 15, numRuns: 300 },
    ));

  test('with one stray quote, gives every row or is refused', async () => {
    const withoutQuotes = (table: unknown): string =>
      JSON.stringify(table, (_, value) => (typeof value === 'string' ? value.replaceAll('"', '') : value));
    const outcomes = new Set<string>();
    const property = fc.asyncProperty(rows, style, fc.nat(), async (rows, style, place) => {
      const characters = [...written([header, ...rows], style)];
      characters.splice(place % characters.length, 0, '"');
      const records = await read(characters.join(''), { decimal: '.' }).catch((error) => {
        expect(error).toBeInstanceOf(InputError);
      });
      outcomes.add(records ? 'read' : 'refused');
      if (records) expect(withoutQuotes(cellsOf(records))).toBe(withoutQuotes(rows));
    });
    await fc.assert(property, { seed: 15, numRuns: 600 });
    expect(outcomes.size).toBe(2);
  });
});

describe('stray quotes', () => {
  test.each([
    ['quote100.csv', /line 11 has a stray quote, which would join lines 11 to 91/],
    ['quote100.tsv', /quotes on lines 11 and 91 make one cell of lines that look like rows/],
  ])('%s is refused with its lines', (name, message) => expect(readPath(caseFile(name))).rejects.toThrow(message));

  test('with quoting: none, every line is a row', async () => {
    const { pairs } = await readPath(caseFile('quote100.tsv'), { quoting: 'none' });
    expect(pairs).toHaveLength(100);
    expect(pairs[9]).toEqual(['"To be or not to be is from which play?', 'Hamlet']);
  });

  test.each(delimiters)('two that enclose rows are refused, under %j', async (delimiter) => {
    for (const body of ['"Who?,Ann\nWhere?,Rome\nHalf of 12",six', '"1+1?,2\nHalf of 12",6', 'A,"x\nB,y\nC,z"']) {
      const text = `question,answer\n${body}\n`.replaceAll(',', delimiter);
      await expect(read(text)).rejects.toThrow(/quotes on lines 2 and \d/);
      expect(await read(text, { quoting: 'standard' })).toHaveLength(1);
    }
  });

  test.each([
    [
      'two lines of words, where nothing else is quoted',
      'question,answer\nA?,x\n"Who?,Ann\nA nail of 5",small\nB?,y\n',
    ],
    ['rows with a space after each comma', 'question, answer\n"A?, 1\nB?, 2\nC 5", 3\n'],
    ['rows that leave out their last cell', 'question,answer,note\n"A?,one\nB?,two\nC 5",three\n'],
    ['rows with a doubled quote', 'question,answer\n"A?,1\nIs "" empty?,2\nC 5",3\n'],
  ])('two that enclose %s are refused', (_, text) => expect(read(text)).rejects.toThrow(/lines that look like rows/));

  test('two lines are one cell where the file quotes other cells too', async () => {
    const rows = [
      ['Sort a,b\nand c', 'x'],
      ['Hi, Ann', 'y'],
      ['B?', 'z'],
    ];
    expect(cellsOf(await read(written([['question', 'answer'], ...rows], {})))).toEqual(rows);
  });

  test('rows with numbers are not taken for a cell, though others span lines', async () => {
    await expect(read('question,answer\n"Two\nlines",2\n"A?,1\nB?,2\nC 12",3\n')).rejects.toThrow(/lines 4 and 6/);
  });

  test('one before the header lets no later row pass for it', async () => {
    await expect(read('"question;note\n"\nQ\na";\n')).rejects.toThrow(/header on line 1.*stray quote/);
  });

  test('a cell may hold prose, or a table where others have several lines too', async () => {
    for (const questions of [['Hi, Ann\nWell, then\nHow many?'], ['name,age\nAnn,4\nHow old?', 'Two\nlines']]) {
      const rows = questions.map((question) => [question, '4']);
      expect(cellsOf(await read(written([['question', 'answer'], ...rows], {})))).toEqual(rows);
    }
  });

  test('quotes that move no edge of a cell are text', async () => {
    const questions = ['How long is 12"', '"To be" is from?', 'A 5" nail?', 'Who said "no"'];
    const { pairs } = await readContent('a.tsv', `question\tanswer\n${questions.map((it) => `${it}\t1\n`).join('')}`);
    expect(pairs.map(([question]) => question)).toEqual(questions);
  });
});

describe('the decimal mark', () => {
  const column = (answers: string, delimiter: string, spec = {}) =>
    readContent(
      'a.csv',
      written([['question', 'answer'], ...answers.split(' ').map((it) => ['Q', it])], { delimiter }),
      spec,
    );

  test('deccomma.tsv', async () => {
    expect(answersOf(await readPath(caseFile('deccomma.tsv')))).toEqual(['2.5', '0.125', '1.125']);
  });

  test.each([
    ['1,125 1.250 7 2,5', '1.125 1250 7 2.5'],
    ['1.234,5 -2,5E-03 12,5% €1,250', '1234.5 -2.5E-03 12.5% €1.250'],
    ['1,125 1.250 2.5', '1,125 1.250 2.5'],
    ['1,125 1,234,567', '1,125 1,234,567'],
    ['2,5 0.5 1,2,3', '2,5 0.5 1,2,3'],
    ['27.0 2.5', '27 2.5'],
    ['2.0 3.10 007 1.2.3', '2.0 3.10 007 1.2.3'],
  ])('the column %s is %s under any delimiter', async (answers, expected) => {
    for (const delimiter of delimiters) expect(answersOf(await column(answers, delimiter)).join(' ')).toBe(expected);
  });

  test.each([
    ['7 1,125', /line 3, the answer 1,125 may have a decimal comma.*Set decimal/],
    ['2,5 3.5', /line 2, the answer 2,5 may have a decimal comma, but line 3 has 3.5.*Set decimal/],
    ['1,3 1,2,4', /but line 3 has 1,2,4/],
  ])('the column %s is refused until decimal is set', async (answers, message) => {
    for (const delimiter of delimiters) await expect(column(answers, delimiter)).rejects.toThrow(message);
    expect(answersOf(await column(answers, '\t', { decimal: '.' })).join(' ')).toBe(answers);
  });

  test('comes from the whole column, even past a limit', async () => {
    expect(answersOf(await column(`1,125 ${'7 '.repeat(20_000)}2,5`, ';', { limit: 1 }))).toEqual(['1.125']);
  });

  test("leaves an answer that is an option's text", async () => {
    expect(
      answersOf(await readContent('a.csv', 'question;optionA;optionB;optionC;answer\nHalf of 5?;1,5;2,5;3,5;2,5\n')),
    ).toEqual(['B']);
  });

  test('numbers that a locale writes keep their values', () =>
    fc.assert(
      fc.asyncProperty(fc.array(fc.integer()), fc.constantFrom('de-DE', 'fr-FR'), async (thousandths, locale) => {
        const numbers = [...thousandths.map((count) => count / 1000), 2.5];
        const rows = numbers.map((number) => ['Q', number.toLocaleString(locale)]);
        const records = await read(written([['question', 'answer'], ...rows], { delimiter: '\t' }));
        expect(records.map((record) => 'row' in record && Number(record.row.answer))).toEqual(numbers);
      }),
      { seed: 15, numRuns: 100 },
    ));
});

test('a run of the first release reads its table as it did, where a new run is asked for the decimal mark', async () => {
  const path = folderWith({ 'a.csv': 'question,answer\nA?,"1,125"\nB?,7\n' });
  const datasets = { train: await pinDataset('train', { path }, anything) };
  async function answersUnder(resultsVersion?: number): Promise<string[]> {
    const data = new StageData({ plan: { datasets, resultsVersion }, stage: { data: {}, plugins: {} }, plugins: [] });
    return (await collect(data.stream('train'))).map(({ answer }) => answer);
  }
  expect(await answersUnder(undefined)).toEqual(['1,125', '7']);
  await expect(answersUnder(2)).rejects.toThrow(/Set decimal/);
});

test('a table inside a cell does not give the header', async () => {
  const rows = [['maths', 'Mark these:\n| question | answer |\n| 1+1 | 3 |']];
  expect(cellsOf(await read(written([['topic', 'prompt'], ...rows], {})))).toEqual(rows);
});

test('a trailing delimiter is passed over, unless an unquoted one may have shifted the cells', async () => {
  expect(cellsOf(await read('question,answer\nA?,1,\nB?,2\n'))).toEqual([
    ['A?', '1'],
    ['B?', '2'],
  ]);
  expect(cellsOf(await read('question,answer,note\nWhat is 1,000 + 1?,1001,\nB?,2,\n'))).toEqual([
    { line: 2, reason: expect.stringMatching(/4 cells and the header 3/) },
    ['B?', '2', ''],
  ]);
});

test("an accountant's negative is never read as positive", async () => {
  const records = await read('question\tanswer\nA?\t(1,234.5)\nB?\t($12)\nC?\t(3)\nD?\t(1,2.5)\n');
  const doubt = { reason: expect.stringMatching(/may be negative/) };
  expect(cellsOf(records)).toMatchObject([doubt, doubt, ['C?', '(3)'], ['D?', '(1,2.5)']]);
});

test('columns with one name are all kept', async () => {
  expect(await read('question,note,note\nQ,a,b\n')).toEqual([
    { line: 2, row: { question: 'Q', note: 'a', 'note.1': 'b' } },
  ]);
});
