import type { Task } from '../../core/text/task.ts';
import { splitThinking, withReasoning } from '../../core/text/thinking.ts';
import { assistantTurns, readTranscript } from '../../core/text/transcript.ts';
import { isBlank, RowError, textOf } from '../row.ts';
import { ownVerifier } from './checks.ts';
import { type Choices, letterOf } from './choices.ts';
import type { Columns } from './columns.ts';
import { conversationOf, isEpisodic, isRejected, reasoningColumnOf } from './conversation.ts';
import { closingAnswer, markedAnswer, withoutCalculatorNotes } from './final-answer.ts';
import { acceptedAnswers } from './gold.ts';

const isTrue = (flag: unknown): boolean => flag === true || flag === 1 || /^true$/i.test(textOf(flag));

const isCutShort = (solution: string): boolean => splitThinking(solution).block === 'unclosed';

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
  const { reply, takesTextReply } = conversationOf(columns);
  const solutions = takesTextReply ? [columns.find('trace')].flat() : [reply];
  const reasoning = takesTextReply ? reasoningColumnOf(columns) : '';
  const texts = solutions.filter((solution) => !isBlank(solution)).map(textOf);
  // A reply may already hold its reasoning.
  const isWhole = (text: string): boolean => text.includes(reasoning) || splitThinking(text).block !== 'none';
  return texts.map((text) => (isWhole(text) ? text : withReasoning(reasoning, text)));
}

function finalOf(gold: string, solution: string, hasOwnChecks: boolean): string {
  if (hasOwnChecks) return gold;
  if (gold) return (/\\boxed|####|\nA: /.test(gold) ? markedAnswer(gold) : closingAnswer(gold)) ?? gold;
  return markedAnswer(solution) ?? closingAnswer(solution) ?? splitThinking(solution).reply.trim();
}

/** Whether the reply that the row marks as bad is its answer column, as it has no other. */
function hasRejectedAnswer(columns: Columns): boolean {
  const { answer, trace, messages } = columns.choice;
  const { answer: statedAnswer, trace: statedTrace } = columns.spec.columns ?? {};
  const hasReply = Boolean(trace ?? messages ?? statedTrace) || typeof columns.find('prompt') === 'object';
  return answer === 'answer' && !statedAnswer && !hasReply && isRejected(columns);
}

/** A row's final answer (empty if it has none), the others that it accepts, and the responses that are fit to train on. */
export function answerAndTraces(
  columns: Columns,
  choices: Choices | undefined,
): Pick<Task, 'answer' | 'aliases' | 'traces' | 'traceHasCalls'> {
  if (hasRejectedAnswer(columns)) return { answer: '', traces: [] };
  const own = ownVerifier(columns);
  const accepted = acceptedAnswers(columns, () => true);
  const [gold, ...others] = accepted.filter((each) => !isBlank(each));
  const goldText = spelt(gold);
  const hasOwnChecks = own !== undefined;
  const written = solutionsOf(columns);
  let solutions = written.filter((solution) => !isCutShort(solution));
  if (!goldText && !hasOwnChecks && written.length > 0 && solutions.length === 0) {
    throw new RowError("the response's thinking block is never closed, so it has no answer");
  }
  const isPlayed = isEpisodic(columns.spec);
  const [first = ''] = solutions;
  const { replyHasCalls } = conversationOf(columns);
  const turns = isPlayed || replyHasCalls ? readTranscript(first) : [];
  // What a turn says beside a call is no answer yet.
  const ending = replyHasCalls ? '' : (assistantTurns(turns).at(-1)?.content ?? first);
  let answer = finalOf(goldText, ending, hasOwnChecks);
  // Beside an empty answer cell, a solution that marks no answer is only an explanation.
  if (!goldText && expectsAnswer(columns)) answer = markedAnswer(ending) ?? '';
  // As in GSM8K, the answer column may hold the whole solution.
  const isWorked =
    goldText !== '' && answer !== goldText && /[\p{L}=]/u.test(goldText.replace(answer, '').replace('\\boxed', ''));
  const hasTurns = turns.length > 1 || replyHasCalls;
  // Where the answer column is the reply that the row marks as bad, it is no trace either.
  if (isWorked && !hasTurns && !columns.spec.columns?.trace && !isRejected(columns)) solutions = [goldText];
  if (choices && (answer || choices.correct !== undefined)) {
    answer = letterOf(typeof gold === 'number' ? gold : answer, choices, columns);
  }
  const generations = columns.spec.columns?.trace ? undefined : columns.get('generations');
  if (Array.isArray(generations)) solutions = verifiedGenerations(columns, generations).map(textOf);
  const isVerbatim = hasOwnChecks || hasTurns || (isPlayed && !isWorked);
  const traces = solutions.map((text) => (isVerbatim ? text : withoutCalculatorNotes(text).trim()));
  const aliases = new Set(others.map((other) => (choices ? letterOf(other, choices, columns) : spelt(other))));
  aliases.delete(answer);
  const traceHasCalls = replyHasCalls && !isPlayed && traces[0] === first;
  return {
    answer,
    ...(aliases.size > 0 && { aliases: [...aliases] }),
    traces,
    ...(traceHasCalls && { traceHasCalls }),
  };
}

/** Whether the row has a place for an answer, so that leaving it empty is a mistake. */
export function expectsAnswer(columns: Columns): boolean {
  if (hasRejectedAnswer(columns)) return false;
  const hasPlace = columns.spec.columns?.answer ?? columns.nameOf('answer') ?? columns.get('rewardmodel');
  // A row that lacks the file's answer column may still have a reply that gives the answer.
  const lacksBoth = columns.choice.answer !== undefined && solutionsOf(columns).length === 0;
  return (hasPlace !== undefined || lacksBoth) && ownVerifier(columns) === undefined;
}
