/** Describes how SFT treats preference data, for the plan and for `temper data`. */
import { columnKey, keys, type Row } from '../row.ts';
import { chooseColumns } from './column-choice.ts';
import { Columns, type LayoutSpec } from './columns.ts';
import { isRejected } from './conversation.ts';
import { messagesOf } from './messages.ts';

const REJECTED = keys('rejected rejected_response rejected_messages non_preferred_output');

/** A clause that says what SFT trains on, if the rows are preference pairs or have good and bad labels. */
export function preferenceUse(rows: readonly Row[], spec: LayoutSpec): string | undefined {
  const columnAmong = (wanted: readonly (string | undefined)[]): string | undefined =>
    rows.flatMap(Object.keys).find((name) => wanted.includes(columnKey(name)));
  const choice = chooseColumns(rows.map((row) => new Columns(row, spec)));
  const [rejected, rating] = [columnAmong(REJECTED), spec.columns?.label || columnAmong([choice.rating])];
  const trained = spec.columns?.trace ?? columnAmong([choice.trace ?? choice.messages]);
  if (rejected && rejected !== trained && rejected !== rating)
    return `it trains on ${trained}, and does not use ${rejected}`;
  return rating && `it trains on the rows that ${rating} marks as good, and leaves out those marked as bad`;
}

/** Whether a row has a reply that it marks as bad or masks. */
export function hasUnusedReply(row: Row, spec: LayoutSpec): boolean {
  const columns = new Columns(row, spec);
  return isRejected(columns) || messagesOf(columns.find('messages'))?.at(-1)?.trained === false;
}
