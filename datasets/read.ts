import { stat } from 'node:fs/promises';
import { InputError } from '../core/errors.ts';
import type { DatasetSpec, PinnedDataset, PinnedFile } from '../core/recipe/dataset-spec.ts';
import type { Task } from '../core/text/task.ts';
import { readRecords } from './formats/file.ts';
import type { FileRecord } from './formats/record.ts';
import { HashTable, hashText } from './hashing.ts';
import type { ColumnChoice } from './layouts/column-choice.ts';
import { withColumnChoice } from './layouts/file-columns.ts';
import { taskFromRow } from './layouts/task.ts';
import { isBlank, RowError } from './row.ts';
import { sourceOf } from './sources/registry.ts';
import { changedError } from './sources/source.ts';

export interface BadRow {
  /** `file:line`. In Parquet, the line is the row's number. */
  place: string;
  reason: string;
}

export interface ReadOptions {
  /** Files of the plug-ins that may define environments. */
  plugins: readonly string[];
  signal?: AbortSignal;
  onBadRow?: (row: BadRow) => void;
}

/** If this many rows in a row are bad from the start, the rest are not worth waiting for. */
const hopelessStart = 1000;

/** The tasks of a dataset in order, as a stream. A bad row is set aside; too many of them are an InputError. */
export async function* readTasks(dataset: PinnedDataset, options: ReadOptions): AsyncIterable<Task> {
  const { spec } = dataset;
  if (spec.env === undefined) return yield* fileTasks(dataset, options);
  const { generateTasks } = await import('./environments/generate.ts');
  let count = 0;
  for await (const task of generateTasks(spec, options.plugins)) {
    options.signal?.throwIfAborted();
    yield task;
    if (++count === spec.limit) return;
  }
}

async function* fileTasks({ name, spec, files }: PinnedDataset, options: ReadOptions): AsyncIterable<Task> {
  const ids = new HashTable();
  const examples: BadRow[] = [];
  let good = 0;
  let bad = 0;
  reading: for (const file of files) {
    for await (const { record, choice } of withColumnChoice(pinnedRecords(file, spec, options.signal), spec)) {
      options.signal?.throwIfAborted();
      if ('row' in record && Object.values(record.row).every(isBlank)) continue;
      const task = taskOrBadRow(record, file.location, spec, choice);
      if ('place' in task) {
        if (++bad <= 3) examples.push(task);
        options.onBadRow?.(task);
        if (good === 0 && bad === hopelessStart && spec.maxBadRows !== 1) break reading;
        continue;
      }
      task.id = unusedId(task.id, ids);
      yield task;
      if (++good === spec.limit) break reading;
    }
  }
  if (good + bad === 0) throw new InputError(`Dataset ${name} has no rows: ${files[0]?.location} is empty.`);
  const share = spec.maxBadRows ?? 0.1;
  const isLoneSlip = bad === 1 && spec.maxBadRows === undefined;
  if (good > 0 && (bad / (good + bad) <= share || isLoneSlip)) return;
  const list = examples.map(({ place, reason }) => `\n  ${place}: ${reason}`).join('');
  const advice = good > 0 ? `Fix them, or raise maxBadRows from ${share}. ` : '';
  throw new InputError(`Dataset ${name}: ${bad} of the ${good + bad} rows read are bad. ${advice}The first:${list}`);
}

async function* pinnedRecords(file: PinnedFile, spec: DatasetSpec, signal?: AbortSignal): AsyncIterable<FileRecord> {
  const path = await (await sourceOf(file.location)).fetch(file, signal);
  const before = await stat(path);
  yield* readRecords(path, file.location, spec);
  // The content was checked before the reading, which leaves a write during it.
  const after = await stat(path).catch(() => undefined);
  if (after?.mtimeMs !== before.mtimeMs || after.size !== file.size)
    await (await sourceOf(file.location)).fetch(file, signal);
  if (!after) throw changedError(file);
}

function taskOrBadRow(record: FileRecord, location: string, spec: DatasetSpec, choice?: ColumnChoice): Task | BadRow {
  if ('reason' in record) return { place: `${location}:${record.line}`, reason: record.reason };
  try {
    return taskFromRow(record.row, spec, choice);
  } catch (error) {
    const place = `${location}:${record.line}`;
    if (error instanceof RowError) return { place, reason: error.message };
    throw error instanceof InputError ? new InputError(`${place}: ${error.message}`) : error;
  }
}

/** The second task with an id gets `id#2`. */
function unusedId(id: string, ids: HashTable): string {
  const uses = ids.count(hashText(id));
  return uses === 1 ? id : unusedId(`${id}#${uses}`, ids);
}
