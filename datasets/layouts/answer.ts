/** Finds a row's gold answer, and the responses in it that SFT can train on (its traces). */
import { finalAnswer } from '../../core/text/extract.ts';
import type { Task } from '../../core/text/task.ts';
import { splitThinking, withReasoning } from '../../core/text/thinking.ts';
import { assistantTurns, readTranscript } from '../../core/text/transcript.ts';
import { isBlank, RowError, textOf } from '../row.ts';
import { verifierInRow } from './checks.ts';
import { type Choices, letterOf } from './choices.ts';
import type { Columns } from './columns.ts';
import { conversationOf, isEpisodic, isRejected, reasoningColumnOf } from './conversation.ts';
import { acceptedAnswers } from './gold.ts';

/** The answer that a worked solution marks as final, as a verifier finds it, or else gives in a last line `A: 1200`. */
export function markedAnswer(solution: string): string | undefined {
  const reply = splitThinking(solution).reply.trim();
  const answer = finalAnswer(reply) ?? /\nA: (-?[\d.,]+)$/.exec(reply)?.[1];
  // A number with commas between its thousands, such as 12,102.
  const isGrouped = answer && /^-?\d{1,3}(,\d{3})+(\.\d+)?$/.test(answer);
  // In a box, 12,102 may be a list.
  return isGrouped && !reply.includes(`{${answer}}`) ? answer.replaceAll(',', '') : answer;
}

/** The answer of a solution that closes with "The answer is: 42". */
function closingAnswer(solution: string): string | undefined {
  return /\b[Tt]he (?:final )?answer is:? (\S[^\n]{0,60}?)\.?$/.exec(solution.trim().slice(-100))?.[1];
}

/** GSM8K's `<<48/2=24>>` notes were calls to a calculator, which a model should not learn to write. */
function withoutCalculatorNotes(solution: string): string {
  return solution.replace(/<<[-+*/()\d., ]{1,200}=[-\d.,/eE+ ]{1,60}>>/g, '');
}

const isTrue = (flag: unknown): boolean => flag === true || flag === 1 || /^true$/i.test(textOf(flag));

const isTruncated = (solution: string): boolean => splitThinking(solution).block === 'unclosed';

const goldTextOf = (gold: unknown): string => textOf(gold).replaceAll('\u00A0', ' ').trim();

/**
 * OpenR1 keeps several `generations` in a row, with lists of flags beside them. This drops the truncated and the wrong
 * ones.
 */
function verifiedGenerations(columns: Columns, generations: unknown[]): unknown[] {
  const list = (key: string): unknown[] | undefined => {
    const flags = columns.get(key);
    return Array.isArray(flags) ? flags : undefined;
  };
  const [complete, reasons] = [list('isreasoningcomplete'), list('finishreasons')];
  const checks = [list('correctnessmathverify'), list('correctnessllama')];
  return generations.filter((generation, i) => {
    const isComplete =
      !isTruncated(textOf(generation)) && (!complete || isTrue(complete[i])) && reasons?.[i] !== 'length';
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

/** The short answer: from the answer column, which may hold a whole solution, or else from the row's solution. */
function finalAnswerOf(gold: string, solution: string, hasRowVerifier: boolean): string {
  if (hasRowVerifier) return gold;
  if (gold) return (/\\boxed|####|\nA: /.test(gold) ? markedAnswer(gold) : closingAnswer(gold)) ?? gold;
  return markedAnswer(solution) ?? closingAnswer(solution) ?? splitThinking(solution).reply.trim();
}

/** Whether the row marks its reply as bad, and that reply is in its `answer` column, since it has no other reply. */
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
  const rowVerifier = verifierInRow(columns);
  const accepted = acceptedAnswers(columns);
  const [gold, ...others] = accepted.filter((each) => !isBlank(each));
  const goldText = goldTextOf(gold);
  const hasRowVerifier = rowVerifier !== undefined;
  const written = solutionsOf(columns);
  let solutions = written.filter((solution) => !isTruncated(solution));
  if (!goldText && !hasRowVerifier && written.length > 0 && solutions.length === 0) {
    throw new RowError("the response's thinking block is never closed, so it has no answer");
  }
  const isEpisode = isEpisodic(columns.spec);
  const [first = ''] = solutions;
  const { replyHasCalls } = conversationOf(columns);
  const turns = isEpisode || replyHasCalls ? readTranscript(first) : [];
  // A reply that ends in a tool call has not given its answer yet.
  const ending = replyHasCalls ? '' : (assistantTurns(turns).at(-1)?.content ?? first);
  let answer = finalAnswerOf(goldText, ending, hasRowVerifier);
  // If the answer cell is empty, only a marked answer such as \boxed{4} may fill it, and never the solution's whole
  // text.
  if (!goldText && expectsAnswer(columns)) answer = markedAnswer(ending) ?? '';
  // As in GSM8K, the answer column may hold the whole solution.
  const isWorkedSolution =
    goldText !== '' && answer !== goldText && /[\p{L}=]/u.test(goldText.replace(answer, '').replace('\\boxed', ''));
  const hasTurns = turns.length > 1 || replyHasCalls;
  // The worked solution is then the trace, unless the row marks it as bad.
  if (isWorkedSolution && !hasTurns && !columns.spec.columns?.trace && !isRejected(columns)) solutions = [goldText];
  if (choices && (answer || choices.correct !== undefined)) {
    answer = letterOf(typeof gold === 'number' ? gold : answer, choices, columns);
  }
  const generations = columns.spec.columns?.trace ? undefined : columns.get('generations');
  if (Array.isArray(generations)) solutions = verifiedGenerations(columns, generations).map(textOf);
  const isVerbatim = hasRowVerifier || hasTurns || (isEpisode && !isWorkedSolution);
  const traces = solutions.map((text) => (isVerbatim ? text : withoutCalculatorNotes(text).trim()));
  const aliases = new Set(others.map((other) => (choices ? letterOf(other, choices, columns) : goldTextOf(other))));
  aliases.delete(answer);
  const traceHasCalls = replyHasCalls && !isEpisode && traces[0] === first;
  return {
    answer,
    ...(aliases.size > 0 && { aliases: [...aliases] }),
    traces,
    ...(traceHasCalls && { traceHasCalls }),
  };
}

/** Whether the row should have an answer, so that an empty one makes it a bad row. */
export function expectsAnswer(columns: Columns): boolean {
  if (hasRejectedAnswer(columns)) return false;
  const answerColumn = columns.spec.columns?.answer ?? columns.nameOf('answer') ?? columns.get('rewardmodel');
  // A row that lacks the file's answer column may still have a reply that gives the answer.
  const lacksBoth = columns.choice.answer !== undefined && solutionsOf(columns).length === 0;
  return (answerColumn !== undefined || lacksBoth) && verifierInRow(columns) === undefined;
}
