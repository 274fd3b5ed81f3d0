import { normalisedPrompt, type Task } from '../../core/task.ts';
import { verifierUses } from '../../core/verifier.ts';
import { hashText } from '../hashing.ts';
import { isRow, type Row, RowError, textOf } from '../row.ts';
import { answerAndTraces, expectsAnswer } from './answer.ts';
import { ownVerifier } from './checks.ts';
import { choicesOf } from './choices.ts';
import { Columns, type LayoutSpec } from './columns.ts';
import { noPromptError, promptOf } from './prompt.ts';

function comparesAnswers({ verifier = 'exact' }: LayoutSpec): boolean {
  return verifierUses(verifier).some(({ name }) => ['exact', 'math', 'choice'].includes(name));
}

/** The task of a row in any known layout. Its id is the row's own, or else a hash of its prompt and answer. */
export function taskFromRow(row: Row, spec: LayoutSpec = {}): Task {
  const columns = new Columns(row, spec);
  const choices = choicesOf(columns);
  const prompt = promptOf(columns, choices);
  if (prompt.length === 0) throw noPromptError(columns);
  const { answer, aliases, traces } = answerAndTraces(columns, choices);
  if (answer === '' && expectsAnswer(columns) && comparesAnswers(spec)) throw new RowError('the answer is empty');
  const ownId = textOf(columns.find('id', (value) => typeof value !== 'object'))
    .trim()
    .replace(/^(\d+)\.0$/, '$1');
  const id = ownId || hashText(`${normalisedPrompt(prompt)}\n${answer}`).toString(36);
  return { id, prompt, answer, ...(aliases && { aliases }), traces, row };
}

/** The verifier that a task's layout implies. */
export function defaultVerifier(task: Task): string {
  const columns = new Columns(task.row);
  const has = (...keys: string[]): boolean => keys.some((key) => columns.get(key) !== undefined);
  const own = ownVerifier(columns);
  if (own) return own;
  const listsOptions = /\n\(?A[.)] .*\n\(?B[.)] /s.test(task.prompt.at(-1)?.content ?? '');
  if (/^\(?[A-Z]\)?$/.test(task.answer) && (listsOptions || choicesOf(columns))) return 'choice';
  const isMath =
    (has('problem') && has('solution', 'answer', 'expectedanswer')) ||
    (isRow(columns.get('rewardmodel')) && /math/i.test(textOf([columns.get('ability'), columns.get('datasource')]))) ||
    task.traces.some((trace) => /\\boxed|#### *-?\d/.test(trace)) ||
    /^-?\$?[\d.,/]*\d%?( \([a-z ]+\))?$|^\$.+\$$|\\[a-z]{2}/.test(task.answer);
  return isMath ? 'math' : 'exact';
}
