/** What the readers of all formats share: their result, their settings, and the limits on one row. */
import type { DatasetSpec } from '../../core/recipe/dataset-spec.ts';
import type { Row } from '../row.ts';

/**
 * A row of a file, or the reason why a line could not be read as one. In Parquet, Arrow and workbooks, `line` counts
 * rows.
 */
export type FileRecord = { line: number; row: Row } | { line: number; reason: string };

export type FileSpec = Pick<
  DatasetSpec,
  'format' | 'encoding' | 'delimiter' | 'quoting' | 'decimal' | 'sheet' | 'columns' | 'template' | 'maxRowSize'
>;

export const maxNesting = 64;

export const rowSizeLimit = (spec: FileSpec): number => spec.maxRowSize ?? 16_000_000;

export const tooLarge = (limit: number): string => `the row has more than ${limit} characters; raise maxRowSize`;

export const tooDeep = `the row nests more than ${maxNesting} levels deep`;
