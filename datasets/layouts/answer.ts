import { isBlank, isRow, textOf } from '../row.ts';
import { type Choices, letterOf } from './choices.ts';
import type { Columns } from './columns.ts';
import { afterThinking, closingAnswer, markedAnswer, withoutCalculatorNotes } from './final-answer.ts';
import { conversationOf, messagesOf } from './messages.ts';

const isTrue = (flag: unknown): boolean => flag === true || flag === 1 || /^true$/i.test(textOf(flag));

/** Whether tests or instructions grade the row, so that it needs no answer. */
export function hasOwnChecks(columns: Columns): boolean {
  const keys = ['entrypoint', 'testlist', 'instructionidlist', 'inputoutput', 'tests', 'testcases', 'test'];
  return keys.some((key) => !isBlank(columns.get(key)));
}

/** In unpaired preference data, `label` says whether the completion is good. */
const isRated = (columns: Columns): boolean =>
  columns.get('completion') !== undefined && /^(true|false)$/i.test(textOf(columns.get('label')));

function goldOf(columns: Columns): unknown {
  const rewardModel = columns.spec.columns?.answer ? undefined : columns.get('rewardmodel');
  const found = isRow(rewardModel)
    ? rewardModel.ground_truth
    : columns.find(
        'answer',
        (value, key) => !(key === 'label' && isRated(columns)) && !(key === 'correct' && typeof value === 'boolean'),
      );
  // SQuAD lists the spans that annotators chose; TriviaQA gives a value and its aliases.
  if (isRow(found) && Array.isArray(found.text)) return found.text[0];
  if (isRow(found) && 'aliases' in found) return found.value;
  return Array.isArray(found) && found.length <= 1 ? found[0] : found;
}

/** OpenR1's generations, less those that were cut off or that no checker accepted. */
function verifiedGenerations(columns: Columns, generations: unknown[]): unknown[] {
  const list = (key: string): unknown[] | undefined => {
    const flags = columns.get(key);
    return Array.isArray(flags) ? flags : undefined;
  };
  const [complete, reasons] = [list('isreasoningcomplete'), list('finishreasons')];
  const checks = [list('correctnessmathverify'), list('correctnessllama')];
  return generations.filter((generation, i) => {
    const text = textOf(generation);
    const isClosed = !text.includes('<think>') || text.includes('</think>');
    const isComplete = isClosed && (!complete || isTrue(complete[i])) && reasons?.[i] !== 'length';
    return isComplete && checks.some((check) => isTrue(check?.[i]));
  });
}

function solutionsOf(columns: Columns): string[] {
  const found = columns.find('trace', (value) => typeof value !== 'object' || messagesOf(value) !== undefined);
  const turns = messagesOf(found);
  const solutions = turns ? [turns.findLast(({ role }) => role === 'assistant')?.content] : [found].flat();
  const reply = columns.spec.columns?.trace ? undefined : conversationOf(columns)?.reply;
  return (reply === undefined ? solutions : [reply]).filter((solution) => !isBlank(solution)).map(textOf);
}

function finalOf(gold: string, solution: string, columns: Columns): string {
  if (gold) return (/\\boxed|####|\nA: /.test(gold) && !hasOwnChecks(columns) ? markedAnswer(gold) : gold) ?? gold;
  if (hasOwnChecks(columns)) return '';
  return markedAnswer(solution) ?? closingAnswer(solution) ?? afterThinking(solution);
}

/** A row's final answer, empty if it has none, and the worked responses that are fit to train on. */
export function answerAndTraces(columns: Columns, choices: Choices | undefined): { answer: string; traces: string[] } {
  const gold = goldOf(columns);
  const goldText = textOf(gold).replaceAll('\u00A0', ' ').trim();
  const isRejected = isRated(columns) && !isTrue(columns.get('label'));
  let solutions = isRejected ? [] : solutionsOf(columns);
  let answer = finalOf(goldText, solutions[0] ?? '', columns);
  // Beside an empty answer cell, a solution that marks no answer is only an explanation.
  if (!goldText && expectsAnswer(columns)) answer = markedAnswer(solutions[0] ?? '') ?? '';
  // As in GSM8K, the answer column may hold the whole solution.
  const isWorked =
    goldText !== '' && answer !== goldText && /[\p{L}=]/u.test(goldText.replace(answer, '').replace('\\boxed', ''));
  if (isWorked && !columns.spec.columns?.trace) solutions = [goldText];
  if (choices && (answer || choices.correct !== undefined)) {
    answer = letterOf(typeof gold === 'number' ? gold : answer, choices, columns);
  }
  const generations = columns.spec.columns?.trace ? undefined : columns.get('generations');
  if (Array.isArray(generations)) solutions = verifiedGenerations(columns, generations).map(textOf);
  const isCode = hasOwnChecks(columns);
  return { answer, traces: solutions.map((text) => (isCode ? text : withoutCalculatorNotes(text).trim())) };
}

/** Whether the row has a place for an answer, so that leaving it empty is a mistake. */
export function expectsAnswer(columns: Columns): boolean {
  const hasPlace = columns.spec.columns?.answer ?? columns.nameOf('answer') ?? columns.get('rewardmodel');
  return hasPlace !== undefined && !isRated(columns) && !hasOwnChecks(columns);
}
