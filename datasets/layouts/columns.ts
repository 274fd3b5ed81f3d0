import type { DatasetSpec } from '../../core/dataset-spec.ts';
import { structured } from '../formats/json-value.ts';
import { columnKey, isBlank, isRow, type Row, RowError } from '../row.ts';

export type LayoutSpec = Pick<DatasetSpec, 'columns' | 'template' | 'choiceAnswer' | 'verifier' | 'tools' | 'episode'>;

const keys = (names: string): string[] => names.split(' ').map(columnKey);

/** What the field calls each part of a problem. Where a row has several, the first here wins. */
const names = {
  id: keys('id task_id unique_id uuid problem_id question_id key idx'),
  prompt: keys(
    'prompt problem question instruction query question_content problem_statement question_stem sql_prompt complete_prompt input inputs ctx goal sentence text q',
  ),
  messages: keys('messages conversations conversation'),
  body: keys('body context passage article paragraph story premise sql_context table'),
  system: keys('system system_prompt'),
  answer: keys(
    'final_answer final_ans answer_number answer expected_answer ground_truth gold_answer correct_answer reference_answer answer_key correct_option correct cop gold golden gt target targets answers ans answer_index answer_idx label expected',
  ),
  trace: keys(
    'canonical_solution solution generated_solution completion chosen response output rationale explanation reasoning code',
  ),
  choices: keys('options choices answer_choices endings mc1_targets target_scores'),
};
export type Part = keyof typeof names;

const known = new Set([...names.prompt, ...names.messages, ...names.answer, ...names.trace, ...names.choices]);
const structuredColumns = new Set([
  ...names.messages,
  ...names.choices,
  ...keys('reward_model extra_info kwargs instruction_id_list test_list test_imports generations finish_reasons'),
  ...keys('correctness_math_verify correctness_llama is_reasoning_complete'),
]);

export const placeholder = /\{\{\s*([\p{L}_][\p{L}\p{N}_. -]*?)\s*\}\}/gu;

export function isKnownColumn(name: string, spec: LayoutSpec): boolean {
  const key = columnKey(name);
  const inTemplate = [...(spec.template ?? '').matchAll(placeholder)].map((match) => match[1]!);
  const stated = [...Object.values(spec.columns ?? {}).flat(), ...inTemplate];
  return known.has(key) || stated.some((path) => [path, path.split('.')[0]!].map(columnKey).includes(key));
}

/** Whether a table's column holds lists or objects that were saved as text. */
export function isStructuredColumn(name: string): boolean {
  return structuredColumns.has(columnKey(name));
}

/** A row's columns, however their names are spelt. */
export class Columns {
  readonly row: Row;
  readonly spec: LayoutSpec;
  readonly #spelling = new Map<string, string>();

  constructor(row: Row, spec: LayoutSpec = {}) {
    this.row = row;
    this.spec = spec;
    for (const name of Object.keys(row)) {
      const key = columnKey(name);
      if (key === name || !this.#spelling.has(key)) this.#spelling.set(key, name);
    }
  }

  #spelt(name: string): string | undefined {
    return Object.hasOwn(this.row, name) ? name : this.#spelling.get(columnKey(name));
  }

  /** Takes a name as `columnKey` gives it. */
  get(key: string): unknown {
    const name = this.#spelling.get(key);
    return name === undefined ? undefined : this.row[name];
  }

  /** A column that the user named, with dots to reach inside. */
  at(path: string): unknown {
    const whole = this.#spelt(path);
    if (whole !== undefined) return this.row[whole];
    const [first, ...rest] = path.split('.');
    let value = rest.length > 0 ? this.row[this.#spelt(first!) ?? first!] : undefined;
    for (const step of rest) {
      const inner = structured(value);
      value = (isRow(inner) || Array.isArray(inner)) && Object.hasOwn(inner, step) ? (inner as Row)[step] : undefined;
    }
    if (value === undefined) throw new RowError(`there is no column ${path}; the row has ${this.list()}`);
    return value;
  }

  /** The column that holds a part, even if it is empty in this row. */
  nameOf(part: Part): string | undefined {
    const stated = this.#stated(part);
    if (typeof stated === 'string') return this.#spelt(stated);
    for (const key of names[part]) if (this.#spelling.has(key)) return this.#spelling.get(key);
    return undefined;
  }

  /** A part's value: from the column that the user named, or else the first known one that is filled and fits. */
  find(part: Part, fits: (value: unknown, key: string) => boolean = () => true): unknown {
    const stated = this.#stated(part);
    if (stated !== undefined) return Array.isArray(stated) ? stated.map((path) => this.at(path)) : this.at(stated);
    for (const key of names[part]) {
      const value = this.get(key);
      if (!isBlank(value) && fits(value, key)) return value;
    }
    return undefined;
  }

  #stated(part: Part): string | string[] | undefined {
    return part === 'messages' || part === 'body' ? undefined : this.spec.columns?.[part];
  }

  list(): string {
    return Object.keys(this.row).slice(0, 20).join(', ') || 'no columns';
  }
}
