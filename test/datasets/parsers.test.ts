import fc from 'fast-check';
import { expect, test } from 'vitest';
import { InputError } from '../../core/errors.ts';
import { overlap, sortedSet } from '../../datasets/curation/minhash.ts';
import { tokenise } from '../../datasets/curation/tokens.ts';
import { readCsv } from '../../datasets/formats/csv.ts';
import { readJson, readJsonLines } from '../../datasets/formats/json.ts';
import { parseJson, structured } from '../../datasets/formats/json-value.ts';
import { decodeText } from '../../datasets/formats/text.ts';
import { HashTable } from '../../datasets/hashing.ts';
import { markedAnswer } from '../../datasets/layouts/answer.ts';
import { taskFromRow } from '../../datasets/layouts/task.ts';
import { collect } from './files.ts';

fc.configureGlobal({ seed: 4, numRuns: 150 });

const characters = (list) => fc.string({ unit: fc.constantFrom(...list) });
const text = characters([...'ab "\'\\,;\t\n{}[]:#/é漢😀', 'NaN', 'True', '12345678901234567890']);
const value = fc.letrec((tie) => ({
  value: fc.oneof(
    { maxDepth: 3 },
    text,
    fc.integer(),
    fc.boolean(),
    fc.constant(null),
    fc.array(tie('value'), { maxLength: 3 }),
    fc.record({ a: tie('value') }, { noNullPrototype: true }),
  ),
})).value;
const rows = fc.array(fc.record({ question: text, extra: value }, { noNullPrototype: true }), {
  minLength: 1,
  maxLength: 5,
});
const chunkSize = fc.integer({ min: 1, max: 40 });

async function* chunked(whole, size) {
  // Bytes break anywhere; decoded text breaks only between characters.
  const units = typeof whole === 'string' ? [...whole] : whole;
  for (let at = 0; at < units.length; at += size) {
    yield units === whole ? units.subarray(at, at + size) : units.slice(at, at + size).join('');
  }
}
const refuses = (error) => expect(error).toBeInstanceOf(InputError);

test('text decodes alike in UTF-8 and UTF-16, wherever the chunks break', () =>
  fc.assert(
    fc.asyncProperty(text, chunkSize, fc.constantFrom('utf8', 'utf16le'), async (content, size, encoding) => {
      const bytes = Buffer.from(`\uFEFFx${content}`, encoding);
      expect((await collect(decodeText(chunked(bytes, size), bytes))).join('')).toBe(`x${content}`);
    }),
  ));

test('JSON and JSON Lines give back their rows and lines, wherever the chunks break', () =>
  fc.assert(
    fc.asyncProperty(rows, chunkSize, fc.constantFrom('\n', '\r\n', '\r'), async (rows, size, ending) => {
      const lines = rows.map((row) => JSON.stringify(row));
      const expected = rows.map((row, i) => ({ line: i + 1, row }));
      expect(await collect(readJsonLines(chunked(lines.join(ending), size), {}))).toEqual(expected);
      expect(await collect(readJson(chunked(`[${lines.join(`,${ending}`)}]`, size), {}))).toEqual(expected);
      const wrapped = await collect(readJson(chunked(JSON.stringify({ data: rows }, null, 2), size), {}));
      expect(wrapped.map(({ row }) => row)).toEqual(rows);
    }),
  ));

test('any text is read or refused, and never crashes a reader', () =>
  fc.assert(
    fc.asyncProperty(text, fc.constantFrom('', '[', '{"question":', 'question,answer\n'), async (junk, start) => {
      const open = () => chunked(start + junk, 7);
      for (const records of [readJson(open(), {}), readJsonLines(open(), {}), readCsv(start + junk, open, {})])
        await collect(records).catch(refuses);
    }),
  ));

test('any row is a task or is refused, and never crashes a layout', () => {
  const name = fc.constantFrom(
    ...'question prompt messages answer choices options solution generations reward_model label completion test_list A B'.split(
      ' ',
    ),
  );
  const cell = fc.oneof(
    value,
    fc.array(fc.record({ role: fc.constantFrom('user', 'assistant', 'system'), content: value })),
  );
  const property = fc.property(fc.dictionary(name, cell), (row) => {
    let task: ReturnType<typeof taskFromRow>;
    try {
      task = taskFromRow(row);
    } catch (error) {
      return void refuses(error);
    }
    const texts = [task.id, task.answer, ...task.traces, ...task.prompt.map(({ content }) => content)];
    expect(texts.every((part) => typeof part === 'string')).toBe(true);
  });
  fc.assert(property, { numRuns: 1000 });
});

test('an integer of any size keeps its digits, and text that looks like one is left alone', () =>
  fc.assert(
    fc.property(fc.bigInt(), text, (integer, note) => {
      const row = parseJson(`{"note": ${JSON.stringify(note)}, "n": ${integer}}`);
      expect([row.note, String(row.n)]).toEqual([note, String(integer)]);
    }),
  ));

test('a list as Python prints it is the list', () => {
  const repr = (item) => {
    if (Array.isArray(item)) return `[${item.map(repr).join(', ')}]`;
    if (typeof item === 'string')
      return `'${item.replace(/['\\]/g, '\\$&').replaceAll('\n', '\\n').replaceAll('é', '\\xe9')}'`;
    if (item !== null && typeof item === 'object') return `{'a': ${repr(item.a)}}`;
    return { true: 'True', false: 'False', null: 'None' }[item] ?? String(item);
  };
  fc.assert(fc.property(fc.array(value), (list) => void expect(structured(repr(list))).toEqual(list)));
});

test('the marked answer is found after any working', () =>
  fc.assert(
    fc.property(characters('ab =+\n$.'), fc.integer(), (working, n) => {
      expect(markedAnswer(`${working}\n#### ${n.toLocaleString('en-US')}\n`)).toBe(String(n));
      expect(markedAnswer(`\\boxed{0} ${working} \\boxed{\\frac{${n}}{\\{}} ${working}`)).toBe(`\\frac{${n}}{\\{}`);
    }),
  ));

test('tokens ignore case, spacing and punctuation, and never a number', () => {
  const tokens = (content) => tokenise([{ role: 'user', content }]);
  const words = fc.array(fc.stringMatching(/^[a-z]{1,8}$/), { minLength: 1 });
  fc.assert(
    fc.property(words, fc.nat(), fc.constantFrom(', ', '\n', ' "', '?  '), (list, n, gap) => {
      const plain = tokens([...list, n].join(' '));
      expect(plain).toHaveLength(list.length + 1);
      expect(tokens([...list, n.toLocaleString('en-US')].join(gap).toUpperCase())).toEqual(plain);
      expect(tokens([...list, n + 1].join(' '))).not.toEqual(plain);
    }),
  );
});

test('the hash table and sorted sets agree with Map and Set', () => {
  const [table, map] = [new HashTable(), new Map()];
  for (const key of fc.sample(fc.oneof(fc.nat(500), fc.maxSafeNat()), 6000)) {
    map.set(key, (map.get(key) ?? 0) + 1);
    table.count(key);
  }
  expect([...map.keys()].map((key) => table.get(key))).toEqual([...map.values()]);
  fc.assert(
    fc.property(fc.array(fc.nat(20)), fc.array(fc.nat(20)), (a, b) => {
      const shared = new Set(a.filter((member) => b.includes(member))).size;
      expect(overlap(sortedSet(Uint32Array.from(a)), sortedSet(Uint32Array.from(b)))).toBe(shared);
    }),
  );
});
