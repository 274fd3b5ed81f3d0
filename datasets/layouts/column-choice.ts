/**
 * Which column holds each part of a problem. It is decided once, from a file's first rows. If it were decided for each
 * row, an empty cell would be filled from some other column.
 */
import type { DatasetSpec } from '../../core/recipe/dataset-spec.ts';
import { columnKey, isBlank, isEmpty, isRow, keys, RowError, textOf } from '../row.ts';
import { messagesOf, storedTurnsIn, withRoles } from './messages.ts';
import { areRatings, NEGATED_RATINGS, truthOf } from './rating.ts';

/**
 * The column names that public datasets use for each part of a problem. Where a file has several, the first here wins.
 */
export const names = {
  id: keys('id task_id unique_id uuid problem_id question_id key idx'),
  prompt: keys(
    'prompt problem question instruction query question_content problem_statement question_stem sql_prompt complete_prompt input inputs ctx goal sentence text q',
  ),
  messages: keys('messages conversations conversation contents dialog dialogue chat'),
  body: keys('body context passage article paragraph story premise sql_context table'),
  system: keys('system system_prompt system_message system_instruction'),
  answer: keys(
    'final_answer final_ans answer_number answer expected_answer ground_truth gold_answer correct_answer reference_answer answer_key correct_option correct cop gold golden gt target targets answers golden_answers gold_answers accepted_answers correct_answers possible_answers ans answer_index answer_idx label expected',
  ),
  trace: keys(
    'canonical_solution solution generated_solution completion chosen chosen_response preferred_output response output rationale explanation reasoning code',
  ),
  choices: keys('options choices answer_choices endings mc1_targets target_scores'),
};
export type Part = keyof typeof names;

/** For each part that a file has, its column as `columnKey` spells it. `rating` says if a row's reply is good or bad. */
export type ColumnChoice = Partial<Record<Part | 'rating', string>>;

interface SampledRow {
  get(key: string): unknown;
  spec: Pick<DatasetSpec, 'columns'>;
}

/**
 * Generic names. Such a column is never used in place of one with a more specific name, even if that one is empty
 * throughout.
 */
export const VAGUE = new Set(keys('input inputs ctx goal sentence text label correct target'));
/** Numeric columns that count as good and bad labels only if they hold just two values, such as 0 and 1. */
const SCORES = keys('rating feedback vote reward score weight');
/** Columns that may say whether a row's reply is good, in order of preference. */
export const RATINGS = [
  ...keys('kto_tag is_correct is_good good desirable thumbs_up correct label'),
  ...keys('is_chosen chosen is_preferred preferred is_accepted accepted'),
  ...NEGATED_RATINGS,
  ...SCORES,
];
/** What a model wrote, as opposed to a reference solution. */
export const REPLIES = keys('generated_solution completion response output');

const isFlag = (value: unknown): boolean => /^(true|false)$/i.test(textOf(value));
const isConversation = (value: unknown): boolean => storedTurnsIn(value) !== undefined;

/** For each part, whether a value has the right shape to be that part. */
const FITS: Partial<Record<Part, (value: unknown, key: string) => boolean>> = {
  id: (value) => typeof value !== 'object',
  prompt: (value) => typeof value !== 'object' || (isRow(value) && 'stem' in value) || isConversation(value),
  messages: (value) => isConversation(withRoles(value)),
  body: (value) => typeof value === 'string',
  system: (value) => typeof value === 'string' || typeof value === 'object',
  answer: (value, key) => !(key === 'correct' && typeof value === 'boolean'),
  trace: (value) => typeof value !== 'object' || isConversation(value),
};

/**
 * The first known name whose column has a fitting value in some row. `taken` is a column that already has another use.
 */
function chooseColumn(part: Part, rows: readonly SampledRow[], taken?: string): string | undefined {
  let hasEmptyColumn = false;
  for (const key of names[part]) {
    if (key === taken || (hasEmptyColumn && VAGUE.has(key))) continue;
    const values = rows.map((row) => row.get(key)).filter((value) => value !== undefined);
    if (values.some((value) => !isBlank(value) && (FITS[part]?.(value, key) ?? true))) return key;
    hasEmptyColumn ||= values.length > 0 && values.every(isBlank);
  }
  return undefined;
}

/** The text of the reply that a rating would be about. */
function replyIn(
  row: SampledRow,
  { messages, prompt, trace, choices }: ColumnChoice,
  replies: readonly string[],
): string {
  const lastReply = (value: unknown): string | undefined => {
    const last = messagesOf(value)?.at(-1);
    return last?.role === 'assistant' ? last.content || textOf(last.calls) : undefined;
  };
  try {
    const written = trace && replies.includes(trace) ? row.get(trace) : undefined;
    // If the row has no conversation, trace or options, its label can only be about the `answer` column.
    const bare = messages || trace || choices ? undefined : row.get('answer');
    return lastReply(row.get(messages ?? prompt ?? '')) ?? lastReply(written) ?? textOf(written ?? bare);
  } catch (error) {
    // The bad row is reported later, when it is read as a task.
    if (error instanceof RowError) return '';
    throw error;
  }
}

/**
 * The column that marks each row's reply as good or bad, if there is one. A `label` may be a class to predict instead.
 */
function chooseRating(rows: readonly SampledRow[], choice: ColumnChoice): string | undefined {
  const { answer = '', label } = rows[0]?.spec.columns ?? {};
  if (label !== undefined) return label === false ? undefined : columnKey(label);
  // Beside both a reference solution and a model's reply, a rating is about the reply.
  const ratesAnother =
    !REPLIES.includes(choice.trace ?? '') && REPLIES.some((key) => rows.some((row) => !isEmpty(row.get(key))));
  return RATINGS.find((key) => {
    const labelled = rows.filter((row) => !isBlank(row.get(key)));
    if (key === columnKey(answer) || key === choice.trace || labelled.length === 0) return false;
    const isBoolean = labelled.every((row) => isFlag(row.get(key)));
    // In a pair, `chosen` and `rejected` hold replies, which may well be "yes" and "no".
    if (['chosen', 'rejected'].includes(key) && !(isBoolean && choice.trace !== 'chosen')) return false;
    const truths = new Set(labelled.map((row) => truthOf(row.get(key))));
    const isNumeric = labelled.some((row) => /\d/.test(textOf(row.get(key))));
    if (SCORES.includes(key) && (truths.has(undefined) || (isNumeric && truths.size < 2))) return false;
    const isVague = key === 'label' || SCORES.includes(key) || (key === 'correct' && !isBoolean);
    const replies = isVague || ratesAnother ? REPLIES : names.trace;
    const all = labelled.map((row) => ({ label: row.get(key), reply: replyIn(row, choice, replies) }));
    const replied = all.filter(({ reply }) => !isBlank(reply));
    // TRL's unpaired layout is `completion` with a boolean `label`.
    const mayBeAnswer =
      names.answer.includes(key) && !(isBoolean && (key === 'correct' || choice.trace === 'completion'));
    return areRatings(replied, mayBeAnswer);
  });
}

export function chooseColumns(rows: readonly SampledRow[]): ColumnChoice {
  const choice: ColumnChoice = {};
  for (const part of Object.keys(names) as Part[]) if (part !== 'answer') choice[part] = chooseColumn(part, rows);
  // A `chosen` that is always true or false is a label for the reply, and is not the reply.
  if (choice.trace === 'chosen' && rows.every((row) => isFlag(row.get('chosen')))) {
    const other = chooseColumn('trace', rows, 'chosen');
    if (other || rows.every((row) => row.get('rejected') === undefined)) choice.trace = other;
  }
  const stated = rows[0]?.spec.columns?.trace;
  choice.rating = chooseRating(rows, stated ? { ...choice, trace: columnKey(stated) } : choice);
  choice.answer = chooseColumn('answer', rows, choice.rating);
  return choice;
}
