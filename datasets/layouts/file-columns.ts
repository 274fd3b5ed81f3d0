/** Gives each row of a file the choice of columns that was made from the file's first rows. */
import type { FileRecord } from '../formats/record.ts';
import { columnKey, isBlank, type Row } from '../row.ts';
import { type ColumnChoice, chooseColumns, names, RATINGS, VAGUE } from './column-choice.ts';
import { Columns, type LayoutSpec } from './columns.ts';

const SAMPLED_ROWS = 1000;
/** Rows with packed tests can be megabytes each. */
const SAMPLED_CHARACTERS = 16_000_000;

const PROMPT_KEYS = [...names.messages, ...names.prompt];
const has = (row: Columns, key: string): boolean => row.get(key) !== undefined;
const promptKeyOf = (row: Columns): string | undefined => PROMPT_KEYS.find((key) => has(row, key));

/**
 * All rows of a table have the same columns, and get one choice. A JSONL file may be several datasets joined, each with
 * names of its own. So a row that lacks a column altogether may use another name for it, if no row has both.
 */
class FileColumns {
  readonly #sample: Columns[];
  readonly #spec: LayoutSpec;
  readonly #byPromptKey = new Map<string | undefined, ColumnChoice>();
  /** The known columns that no row has filled yet. */
  readonly #unfilled: Set<string>;

  constructor(sample: Row[], spec: LayoutSpec) {
    this.#sample = sample.map((row) => new Columns(row, spec));
    this.#spec = spec;
    const known = [...Object.values(names).flat(), ...RATINGS];
    this.#unfilled = new Set(known.filter((key) => this.#sample.every((row) => isBlank(row.get(key)))));
  }

  choiceFor(stored: Row): ColumnChoice {
    const row = new Columns(stored, this.#spec);
    const choice = { ...this.#choiceOfLayout(row) };
    for (const part of ['id', 'system', 'body', 'answer', 'trace', 'choices'] as const) {
      const usual = choice[part];
      if (!usual || has(row, usual) || !names[part].some((key) => has(row, key))) continue;
      const other = row.choice[part];
      const standsIn =
        other && !VAGUE.has(other) && !this.#sample.some((sampled) => has(sampled, usual) && has(sampled, other));
      if (standsIn) choice[part] = other;
    }
    return choice;
  }

  /** The choice for the rows that have this row's prompt column. */
  #choiceOfLayout(row: Columns): ColumnChoice {
    const key = promptKeyOf(row);
    const filled = Object.keys(row.row)
      .map(columnKey)
      .filter((column) => this.#unfilled.has(column) && !isBlank(row.get(column)));
    const known = this.#byPromptKey.get(key);
    if (known && filled.length === 0) return known;
    // A column that none of the first rows fills, such as a system prompt, is settled by the first row that does.
    for (const column of filled) this.#unfilled.delete(column);
    const alike = this.#sample.filter((other) => (key ? has(other, key) : !promptKeyOf(other)));
    const choice = chooseColumns(known || alike.length === 0 ? [...alike, row] : alike);
    for (const [part, column] of Object.entries(known ?? {})) if (column) choice[part as keyof ColumnChoice] = column;
    this.#byPromptKey.set(key, choice);
    return choice;
  }
}

/** Buffers a file's first rows to choose its columns from them, and then streams every row with its choice. */
export async function* withColumnChoice<Read extends FileRecord>(
  records: AsyncIterable<Read>,
  spec: LayoutSpec,
): AsyncIterable<{ record: Read; choice?: ColumnChoice }> {
  const waiting: Read[] = [];
  let characters = 0;
  let file: FileColumns | undefined;
  function* release(): Iterable<{ record: Read; choice?: ColumnChoice }> {
    file ??= new FileColumns(
      waiting.flatMap((record: FileRecord) => ('row' in record ? [record.row] : [])),
      spec,
    );
    for (const record of waiting.splice(0)) {
      yield 'row' in record ? { record, choice: file.choiceFor(record.row) } : { record };
    }
  }
  try {
    for await (const record of records) {
      waiting.push(record);
      if (!file) characters += JSON.stringify(record).length;
      if (file || waiting.length === SAMPLED_ROWS || characters > SAMPLED_CHARACTERS) yield* release();
    }
  } catch (error) {
    // Yield the buffered rows before the error, since a reader with a `limit` may stop before it reaches the fault.
    yield* release();
    throw error;
  }
  yield* release();
}
