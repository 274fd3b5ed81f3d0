import { splitThinking } from '../../core/thinking.ts';
import { assistantTurns, readTranscript } from '../../core/transcript.ts';
import { isBlank, RowError, textOf } from '../row.ts';
import { ownVerifier } from './checks.ts';
import { type Choices, letterOf } from './choices.ts';
import type { Columns } from './columns.ts';
import { isEpisodic, splitEpisode } from './episode.ts';
import { closingAnswer, markedAnswer, withoutCalculatorNotes } from './final-answer.ts';
import { acceptedAnswers } from './gold.ts';
import { conversationOf, messagesOf } from './messages.ts';

const isTrue = (flag: unknown): boolean => flag === true || flag === 1 || /^true$/i.test(textOf(flag));

const isCutShort = (solution: string): boolean => splitThinking(solution).block === 'unclosed';

/** In unpaired preference data, `label` says whether the completion is good. */
const isRated = (columns: Columns): boolean =>
  columns.get('completion') !== undefined && /^(true|false)$/i.test(textOf(columns.get('label')));

const holdsAnswer = (columns: Columns, value: unknown, key: string): boolean =>
  !(key === 'label' && isRated(columns)) && !(key === 'correct' && typeof value === 'boolean');

const spelt = (gold: unknown): string => textOf(gold).replaceAll('\u00A0', ' ').trim();

/** OpenR1's generations, less those that were cut off or that no checker accepted. */
function verifiedGenerations(columns: Columns, generations: unknown[]): unknown[] {
  const list = (key: string): unknown[] | undefined => {
    const flags = columns.get(key);
    return Array.isArray(flags) ? flags : undefined;
  };
  const [complete, reasons] = [list('isreasoningcomplete'), list('finishreasons')];
  const checks = [list('correctnessmathverify'), list('correctnessllama')];
  return generations.filter((generation, i) => {
    const isComplete =
      !isCutShort(textOf(generation)) && (!complete || isTrue(complete[i])) && reasons?.[i] !== 'length';
    return isComplete && checks.some((check) => isTrue(check?.[i]));
  });
}

function solutionsOf(columns: Columns): string[] {
  const found = columns.find('trace', (value) => typeof value !== 'object' || messagesOf(value) !== undefined);
  const isPlayed = isEpisodic(columns.spec);
  const turns = messagesOf(found, isPlayed);
  const spoken =
    turns && (isPlayed ? splitEpisode(turns).reply : turns.findLast(({ role }) => role === 'assistant')?.content);
  const solutions = turns ? [spoken] : [found].flat();
  const reply = columns.spec.columns?.trace ? undefined : conversationOf(columns)?.reply;
  return (reply === undefined ? solutions : [reply]).filter((solution) => !isBlank(solution)).map(textOf);
}

function finalOf(gold: string, solution: string, hasOwnChecks: boolean): string {
  if (hasOwnChecks) return gold;
  if (gold) return (/\\boxed|####|\nA: /.test(gold) ? markedAnswer(gold) : closingAnswer(gold)) ?? gold;
  return markedAnswer(solution) ?? closingAnswer(solution) ?? splitThinking(solution).reply.trim();
}

/** A row's final answer (empty if it has none), the others that it accepts, and the responses that are fit to train on. */
export function answerAndTraces(
  columns: Columns,
  choices: Choices | undefined,
): { answer: string; aliases?: string[]; traces: string[] } {
  const own = ownVerifier(columns);
  const accepted = acceptedAnswers(columns, (value, key) => holdsAnswer(columns, value, key));
  const [gold, ...others] = accepted.filter((each) => !isBlank(each));
  const goldText = spelt(gold);
  const isRejected = isRated(columns) && !isTrue(columns.get('label'));
  const hasOwnChecks = own !== undefined;
  const written = isRejected ? [] : solutionsOf(columns);
  let solutions = written.filter((solution) => !isCutShort(solution));
  if (!goldText && !hasOwnChecks && written.length > 0 && solutions.length === 0) {
    throw new RowError("the response's thinking block is never closed, so it has no answer");
  }
  const isPlayed = isEpisodic(columns.spec);
  const [first = ''] = solutions;
  const turns = isPlayed ? readTranscript(first) : [];
  const ending = isPlayed ? assistantTurns(turns).at(-1)!.content : first;
  let answer = finalOf(goldText, ending, hasOwnChecks);
  // Beside an empty answer cell, a solution that marks no answer is only an explanation.
  if (!goldText && expectsAnswer(columns)) answer = markedAnswer(ending) ?? '';
  // As in GSM8K, the answer column may hold the whole solution.
  const isWorked =
    goldText !== '' && answer !== goldText && /[\p{L}=]/u.test(goldText.replace(answer, '').replace('\\boxed', ''));
  const hasTurns = turns.length > 1;
  if (isWorked && !hasTurns && !columns.spec.columns?.trace) solutions = [goldText];
  if (choices && (answer || choices.correct !== undefined)) {
    answer = letterOf(typeof gold === 'number' ? gold : answer, choices, columns);
  }
  const generations = columns.spec.columns?.trace ? undefined : columns.get('generations');
  if (Array.isArray(generations)) solutions = verifiedGenerations(columns, generations).map(textOf);
  const isVerbatim = hasOwnChecks || hasTurns || (isPlayed && !isWorked);
  const traces = solutions.map((text) => (isVerbatim ? text : withoutCalculatorNotes(text).trim()));
  const aliases = new Set(others.map((other) => (choices ? letterOf(other, choices, columns) : spelt(other))));
  aliases.delete(answer);
  return { answer, ...(aliases.size > 0 && { aliases: [...aliases] }), traces };
}

/** Whether the row has a place for an answer, so that leaving it empty is a mistake. */
export function expectsAnswer(columns: Columns): boolean {
  const hasPlace = columns.spec.columns?.answer ?? columns.nameOf('answer') ?? columns.get('rewardmodel');
  return hasPlace !== undefined && !isRated(columns) && ownVerifier(columns) === undefined;
}
