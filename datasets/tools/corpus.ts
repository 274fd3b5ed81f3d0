/** The documents that the search tool looks through, and their index. */
import { readFile } from 'node:fs/promises';
import { join } from 'node:path';
import MiniSearch from 'minisearch';
import { InputError } from '../../core/errors.ts';
import { Access, filesUnder } from '../../infra/access.ts';
import { readRecords } from '../formats/file.ts';
import { structured } from '../formats/json-value.ts';
import { isRow, type Row, textOf } from '../row.ts';

export interface Passage {
  title: string;
  text: string;
}

const PASSAGE_LENGTH = 600;
const oneLine = (text: string): string => text.replace(/\s+/g, ' ').trim();

/** A long text is cut between sentences, or else between words. */
function passagesOf(title: string, whole: string): Passage[] {
  const passages: Passage[] = [];
  const text = oneLine(whole);
  for (let start = 0; start < text.length; ) {
    const window = text.slice(start, start + PASSAGE_LENGTH);
    const isLast = start + PASSAGE_LENGTH >= text.length;
    const piece = isLast ? window : (/^.*[.!?] /.exec(window) ?? /^.+ /.exec(window) ?? [window])[0];
    passages.push({ title: oneLine(title), text: piece.trim() });
    start += piece.length;
  }
  return passages;
}

const joined = (text: unknown): string => [text].flat().map(textOf).join(' ');

/** Text, `{ title, text }`, or HotpotQA's `[title, sentences]`. */
function documentPassages(document: unknown, name: string): Passage[] {
  if (Array.isArray(document)) return passagesOf(textOf(document[0]), joined(document[1]));
  if (!isRow(document)) return passagesOf(name, textOf(document));
  const text = document.text ?? document.contents ?? document.content ?? document.paragraph_text;
  return passagesOf(textOf(document.title ?? document.id) || name, joined(text));
}

/** The documents that a task brings with it. */
export function rowPassages(row: Row): Passage[] {
  const given = structured(row.documents ?? row.paragraphs ?? row.context);
  // The hub's HotpotQA keeps a list of titles beside a list of texts.
  const { title: titles, sentences: texts } = isRow(given) ? given : ({} as Row);
  const documents = Array.isArray(titles) && Array.isArray(texts) ? titles.map((title, i) => [title, texts[i]]) : given;
  return Array.isArray(documents)
    ? documents.flatMap((document, i) => documentPassages(document, `Document ${i + 1}`))
    : [];
}

async function filePassages(folder: string, name: string): Promise<Passage[]> {
  const path = join(folder, name);
  if (/\.(txt|md|rst)$/i.test(name)) return passagesOf(name.replace(/\.\w+$/, ''), await readFile(path, 'utf8'));
  if (!/\.(jsonl?|csv|tsv|parquet)(\.gz)?$/i.test(name)) return [];
  const passages: Passage[] = [];
  for await (const record of readRecords(path)) {
    if ('reason' in record) throw new InputError(`${path}:${record.line}: ${record.reason}`);
    for (const passage of documentPassages(record.row, `${name}:${record.line}`)) passages.push(passage);
  }
  return passages;
}

export type Corpus = (query: string, count: number) => Passage[];

/** Ranks by BM25. Equal scores keep the order of the documents. */
export function corpusOf(passages: readonly Passage[]): Corpus {
  const index = new MiniSearch({ fields: ['title', 'text'], searchOptions: { boost: { title: 2 } } });
  index.addAll(passages.map((passage, id) => ({ ...passage, id })));
  return (query, count) =>
    index
      .search(query)
      .sort((a, b) => b.score - a.score || a.id - b.id)
      .slice(0, count)
      .map(({ id }) => passages[id]!);
}

/**
 * Indexes the documents in a folder. The plan has checked that it may be read, and no symbolic link may lead out of it.
 */
export async function folderCorpus(folder: string): Promise<Corpus> {
  const files: Passage[][] = [];
  for (const name of await filesUnder(folder, new Access([folder]))) files.push(await filePassages(folder, name));
  if (files.some((passages) => passages.length > 0)) return corpusOf(files.flat());
  throw new InputError(
    `${folder} is not a folder with documents: .txt or .md files, or data files with a text column.`,
  );
}
