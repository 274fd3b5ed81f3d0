/** Unpaired preference data has a column that says whether the row's reply is good or bad. */
import { isBlank, keys, textOf } from '../row.ts';

const GOOD =
  /^(true|yes|good|correct|desirable|accepted|chosen|preferred|liked?|pass(ed)?|positive|(thumbs?[ _-]?)?up|\+?1(\.0)?)$/i;
const BAD =
  /^(false|no|bad|incorrect|wrong|undesirable|rejected|disliked?|fail(ed)?|negative|(thumbs?[ _-]?)?down|-1(\.0)?|0(\.0)?)$/i;

/** Columns in which true marks a bad reply. */
export const NEGATED_RATINGS = keys('is_rejected rejected is_bad bad is_wrong');

/** Undefined for a value that says neither good nor bad. */
export function truthOf(value: unknown): boolean | undefined {
  const text = textOf(value).trim();
  return GOOD.test(text) || (BAD.test(text) ? false : undefined);
}

/** A row's value in a column that may be a rating, and the reply that it would rate. */
export interface Labelled {
  label: unknown;
  reply: string;
}

/** Whether the labels are the right answers, as in a classification task, where each reply gives its row's label. */
function areClasses(rows: readonly Labelled[]): boolean {
  const statesLabel = ({ label, reply }: Labelled): boolean => {
    const words = reply.match(/-?[\p{L}\d]+/gu) ?? [];
    return [words[0], words.at(-1)].some((word) => truthOf(word) === truthOf(label));
  };
  const replies = new Set(rows.map(({ reply }) => reply.trim()));
  const pairs = new Set(rows.map(({ label, reply }) => `${truthOf(label)} ${reply.trim()}`));
  const labels = new Set(rows.map(({ label }) => truthOf(label)));
  // As with 1 beside "spam" and 0 beside "ham".
  const isNamed = ({ label, reply }: Labelled): boolean => /\d/.test(textOf(label)) && !/\s/.test(reply.trim());
  const namesLabels = rows.length > 2 && replies.size === 2 && pairs.size === 2 && rows.every(isNamed);
  const isOneWord = ({ reply }: Labelled): boolean => !/\s/.test(reply.trim());
  // If all labels are alike, a longer reply that starts with "No" may agree with its label by chance.
  return namesLabels || (rows.every(statesLabel) && (labels.size === 2 || rows.every(isOneWord)));
}

/**
 * Whether a column's values rate the replies. `mayBeAnswer` is for a name such as `label`, which may hold the answer
 * instead.
 */
export function areRatings(all: readonly Labelled[], mayBeAnswer: boolean): boolean {
  const rows = all.filter(({ label }) => !isBlank(label));
  const rated = rows.filter(({ label }) => truthOf(label) !== undefined);
  if (rated.length <= rows.length / 2) return false;
  // Among other numbers, 0 and 1 are answers or classes.
  const hasOtherNumbers = rows.some(({ label }) => truthOf(label) === undefined && /\d/.test(textOf(label)));
  return !mayBeAnswer || !(hasOtherNumbers || areClasses(rated));
}
