/** Gives each row of a file the choice of columns that was made from the file's first rows. */
import type { FileRecord } from '../formats/record.ts';
import { columnKey, isBlank } from '../row.ts';
import { type ColumnChoice, chooseColumns, names, RATINGS } from './column-choice.ts';
import { Columns, type LayoutSpec } from './columns.ts';

const SAMPLED_ROWS = 1000;
/** Rows with packed tests can be megabytes each. */
const SAMPLED_CHARACTERS = 16_000_000;

const PROMPT_KEYS = [...names.messages, ...names.prompt];
const promptKeyOf = (row: Columns): string | undefined => PROMPT_KEYS.find((key) => row.get(key) !== undefined);

/**
 * A JSONL file may be several datasets joined, each with its own name for the prompt. Each of those gets a choice of its
 * own. A column that some row has beside a better prompt column starts no such layout.
 */
class FileColumns {
  readonly #sample: Columns[];
  readonly #spec: LayoutSpec;
  readonly #byPromptKey = new Map<string | undefined, ColumnChoice>();
  /** The known columns that no row has filled yet. */
  readonly #unseen: Set<string>;

  constructor(sample: Columns[], spec: LayoutSpec) {
    this.#sample = sample;
    this.#spec = spec;
    const known = [...Object.values(names).flat(), ...RATINGS];
    this.#unseen = new Set(known.filter((key) => sample.every((row) => isBlank(row.get(key)))));
  }

  choiceFor(record: FileRecord): ColumnChoice | undefined {
    if (!('row' in record)) return undefined;
    const row = new Columns(record.row, this.#spec);
    const key = promptKeyOf(row);
    let choice = this.#byPromptKey.get(key);
    if (!choice) {
      const alike = this.#alike(key);
      choice = chooseColumns(alike.length > 0 ? alike : [row]);
      this.#byPromptKey.set(key, choice);
    }
    // A column that none of the first rows fills, such as a system prompt, is settled by the first row that does.
    const isNew = (own: string): boolean => this.#unseen.has(own) && !isBlank(row.get(own));
    const added = Object.keys(record.row).map(columnKey).filter(isNew);
    if (added.length > 0) {
      for (const own of added) this.#unseen.delete(own);
      const later = chooseColumns([...this.#alike(key), row]);
      for (const [part, column] of Object.entries(later)) choice[part as keyof ColumnChoice] ??= column;
    }
    return choice;
  }

  #alike(promptKey: string | undefined): Columns[] {
    return this.#sample.filter((row) => (promptKey ? row.get(promptKey) !== undefined : !promptKeyOf(row)));
  }
}

export async function* withColumnChoice(
  records: AsyncIterable<FileRecord>,
  spec: LayoutSpec,
): AsyncIterable<{ record: FileRecord; choice?: ColumnChoice }> {
  const waiting: FileRecord[] = [];
  let characters = 0;
  let file: FileColumns | undefined;
  function* release(): Iterable<{ record: FileRecord; choice?: ColumnChoice }> {
    file ??= new FileColumns(waiting.flatMap((record) => ('row' in record ? new Columns(record.row, spec) : [])), spec);
    for (const record of waiting.splice(0)) yield { record, choice: file.choiceFor(record) };
  }
  try {
    for await (const record of records) {
      waiting.push(record);
      if (!file) characters += JSON.stringify(record).length;
      if (file || waiting.length === SAMPLED_ROWS || characters > SAMPLED_CHARACTERS) yield* release();
    }
  } catch (error) {
    // The rows before a fault in the file still come first, and a reader with a limit may never reach it.
    yield* release();
    throw error;
  }
  yield* release();
}
