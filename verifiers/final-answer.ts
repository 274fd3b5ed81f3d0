/**
 * How `math`, `choice` and `exact` find the final answer of a response, without looking at the gold answer.
 *
 * A mark is explicit markup: `\boxed{}`, `<answer>` tags or `####`. A statement is a cue, such as "the answer is", with
 * what follows it. The last mark wins, or else the last statement. Each verifier supplies a reader for its kind of
 * answer. A response that hedges gives several answers, and one that takes its answer back gives none, so neither is
 * rewarded.
 */
import { type MarkedAnswer, markedAnswers } from '../core/text/extract.ts';
import { withoutRejected } from './answer-cues.ts';

/** Marks that are more characters apart than this are not items of one list. */
const MAX_LIST_GAP = 60;
const MAX_SENTENCE_CHARACTERS = 200;

export interface AnswerReader {
  /** From `cuePattern`. */
  cue: RegExp;
  /** Takes off the markup that would hide a cue or an answer. */
  plain?(prose: string): string;
  /** The answers inside a mark whose content has no statement. */
  marked(content: string, mark: MarkedAnswer['mark']): string[];
  /** The answers that the text after a cue opens with. */
  stated(text: string): string[];
  /** The answers of a response with no mark and no statement. */
  unstated(response: string): string[];
  /** The answers in the text after a mark that holds none, where that text makes no statement either. */
  afterEmptyMark?(rest: string): string[];
  /** Whether a statement after the last mark is a competing answer, and not a remark such as "the answer is exact". */
  rivals(stated: string, marked: string, isFinal: boolean): boolean;
}

export interface Span {
  text: string;
  start: number;
  end: number;
}

interface Statement {
  answers: string[];
  /** It calls itself final, or corrects what went before. */
  isFinal: boolean;
}

/** Prose is searched only near its end. */
const PROSE_CHARACTERS = 4000;
/** At most this many marked answers, counted from the end, are considered as one list. */
const MAX_LISTED = 50;
const MAX_NESTED_MARKS = 4;

/** A word that makes two answers alternatives. */
export const HEDGE = /\b(?:or|maybe|perhaps|possibly|alternatively|(?:could|might|may) (?:also )?be)\b/i;
/** A gap that only joins the items of a list: ", ", " and ", "$, \quad $", a new bullet, or the " to " of a range. */
export const CONNECTIVE = /^(?:[\s,;$*]|\\[()[\],; ]|\\q?quad|\\text|[{}]|and|or|\n[-•] |\n\d+[.)] )*$|^ to $/;
/** A word which shows that the next answer replaces the one before it. */
const CORRECTION =
  /\b(?:wait|actually|sorry|correction|mistake|instead|rather|no|so|therefore|thus|hence|final|gives)\b/i;
/** The words that open an `AFTERTHOUGHT`. Those of `FILLER` may follow them. */
const DOUBT =
  'or|maybe|perhaps|alternatively|wait|actually|hmm|on reflection|on second thoughts?|just kidding|no(?=,)|it (?:could|might|may)';
const FILLER = "no|maybe|possibly|perhaps|I think|is it|it is|it's|it|could|might|should|also|be";
/** One more guess, as the last words after an answer: "or 19", "It could also be C", "Hmm, no, C". */
const AFTERTHOUGHT = new RegExp(
  String.raw`(?:^[\s$)\]\\,(]*or|[.\n] *(?:but )?(?:${DOUBT}))(?:,? (?:${FILLER})){0,6},? (?!not\b)([^\s,]+?)(?: is correct)?[.?!]?\s*$`,
  'i',
);
/** A second answer that is set beside the first: "(or C)", "if it is prime, otherwise 19", "but C is also correct". */
const ALTERNATIVE =
  /^[^.\n]{0,40}?\(or (?:maybe |perhaps )?(\S+?)\)|^[^.\n]{0,40}? if [^.\n]{1,80}? (?:otherwise|else),? (\S+?)\.?\s*$|(\S+) (?:is|would be) (?:also|equally) (?:correct|right|possible|valid)\b/i;
/**
 * The words before a statement that is not the response's own answer: "the second best [answer is]", "a popular [answer
 * is]", "many students [answer]", "I thought the [answer is]".
 */
const ASIDE = new RegExp(
  String.raw`(?:\b(?:second|next|runner)[- ](?:best |up )?|^ ?an? (?!better|more|final|correct|alternative)(?:\w+ ){1,2}|\b(?:tempt\w+|(?:mistake|error|trap) is) to ` +
    String.raw`|\b(?:students|people|many|some|others) (?:(?:often|might|may|would|will) )?` +
    String.raw`|\b(?:thought|assumed|guessed|believed) (?:that )?the (?:correct )?)$`,
  'i',
);
/** "Wait, that is wrong", "No, 5 is incorrect", "the answer is not 5". A group captures the answer, if one is named. */
const WITHDRAWAL =
  /(?:\b(?:wait|actually|no|but|hmm)[,.:!]* )+(?:(?:that|this|it)(?:['’]s| is)|(\S+) is) (?:wrong|incorrect|not (?:right|correct))\b|\banswer is (?:not (\S+?)[.,]?(?=\s|$)|none of|neither)/gi;

/** A last sentence that gives the answer up: "Sorry, I do not know.", "Scratch that.", "That does not seem right." */
const GIVING_UP = new RegExp(
  String.raw`\b(?:I (?:really |just |honestly )?(?:(?:do not|don['’]t) (?:really )?know|(?:cannot|can['’]t) (?:tell|say|decide|be sure)|have no (?:idea|clue)|give up|take (?:that|it) back|was wrong)` +
    `|I(?: am|['’]m) (?:not (?:sure|certain)|unsure)|(?:scratch|ignore|disregard) that|never mind|just kidding` +
    String.raw`|(?:that|this) (?:does not|doesn['’]t|cannot|can['’]t) (?:seem|look|be) (?:right|correct))(?: the answer| though| really)?[.!…]*\s*$`,
  'i',
);

/** The last `PROSE_CHARACTERS` of a text, from the start of a word. */
export const ending = (text: string): string =>
  text.length > PROSE_CHARACTERS ? text.slice(-PROSE_CHARACTERS).replace(/^\S*/, '') : text;

/**
 * The first span, with those that `joins` links to it in an unbroken list. They are returned in the text's order, as
 * one answer.
 */
export function listedWith<T extends Span>(text: string, spans: T[], joins: (gap: string) => boolean): T[] {
  const run = [spans[0]!];
  for (const span of spans.slice(1)) {
    const last = run.at(-1)!;
    if (!joins(text.slice(Math.min(span.end, last.end), Math.max(span.start, last.start)))) break;
    run.push(span);
  }
  return run.sort((a, b) => a.start - b.start);
}

/** Whether two marks with this text between them are a list. Otherwise the later one replaces the earlier. */
function joinsMarks(gap: string): boolean {
  if (gap.length > MAX_LIST_GAP) return false;
  return (
    CONNECTIVE.test(gap) ||
    HEDGE.test(gap) ||
    !(/[.!?]\s|[。\n]\n|。/.test(gap) || CORRECTION.test(gap) || /^\W*(?:=|\\approx)\W*$/.test(gap))
  );
}

/**
 * Whether the text after an answer takes it back. "That is wrong", which names no answer, counts only within a few
 * words of it.
 */
function withdraws(rest: string, answers: string[]): boolean {
  return [...rest.matchAll(WITHDRAWAL)].some((match) => {
    const named = (match[1] ?? match[2])?.replace(/^[($*]+|[)$*]+$/g, '');
    if (named !== undefined) return answers.includes(named);
    return (
      /^answer/i.test(match[0]) || /^\S*(?:(?<![.!?]) [^\s.!?]+){0,3}[.!?]?$/.test(rest.slice(0, match.index).trim())
    );
  });
}

/** The answers once the rest of the response is read: none if it withdraws them, and one more if it adds a guess. */
function afterRest(answers: string[], rest: string, reader: AnswerReader): string[] {
  if (withdraws(rest, answers) || GIVING_UP.test(rest)) return [];
  const guess = AFTERTHOUGHT.exec(rest)?.[1] ?? ALTERNATIVE.exec(rest)?.slice(1).join('');
  const guesses = guess ? reader.stated(guess).filter((each) => reader.rivals(each, answers[0]!, true)) : [];
  return [...answers, ...guesses];
}

const endOf = (match: RegExpExecArray): number => match.index + match[0].length;
const sentenceBefore = (prose: string, index: number): string =>
  prose
    .slice(Math.max(0, index - MAX_SENTENCE_CHARACTERS), index)
    .split(/[.!?\n]/)
    .at(-1)!;

/** "Answer: 17" and straight after it "Answer: 18" are two guesses, as is "Another possible answer is 18". */
function isSecondGuess(prose: string, previous: RegExpExecArray, cue: RegExpExecArray): boolean {
  if (/\b(?:another|alternative(?:ly)?|or (?:maybe|perhaps))\b[\w ,]{0,20}$/i.test(sentenceBefore(prose, cue.index)))
    return true;
  if (previous[0].toLowerCase() !== cue[0].toLowerCase()) return false;
  const gap = prose.slice(endOf(previous), cue.index).replace(/\bthe $/i, '');
  // Nothing but a number, or at most three words, lies between the two cues.
  return /^[-\d\s$,./]+$/.test(gap) || /^\S+(?: [^\s.]+){0,2}(?:[.,]\s+|\s*\n)$|^\S $/.test(gap);
}

/**
 * The last statement that names an answer, if any does. An `ASIDE` or a counterfactual never replaces an earlier
 * statement or mark.
 */
export function lastStatement(text: string, reader: AnswerReader, followsMark = false): Statement | undefined {
  const prose = reader.plain?.(ending(text)) ?? ending(text);
  const all = [...prose.matchAll(reader.cue)];
  // "Had it cooled slowly, the answer would be A" is about another problem.
  const isCounterfactual = (cue: RegExpExecArray): boolean =>
    /would/i.test(cue[0]) && /\b(?:if|had|otherwise)\b/i.test(sentenceBefore(prose, cue.index));
  const cues = all.filter(
    (cue, i) => (i === 0 && !followsMark) || !(isCounterfactual(cue) || ASIDE.test(sentenceBefore(prose, cue.index))),
  );
  for (const [i, cue] of [...cues.entries()].reverse()) {
    const rest = prose.slice(endOf(cue));
    const answers = /^\s*not\b/i.test(rest) && i > 0 ? [] : reader.stated(rest);
    if (answers.length === 0) continue;
    const previous = cues[i - 1];
    const isGuess = previous && isSecondGuess(prose, previous, cue);
    // "For a cube, the answer would be 6" may correct the statement before it, or be about another problem.
    // So may "If the ends count, the answer is 6".
    const opening = sentenceBefore(prose, cue.index);
    const isTentative = (/would/i.test(cue[0]) || /^ ?if\b/i.test(opening)) && !CORRECTION.test(opening);
    const before =
      previous && (isGuess || isTentative)
        ? reader.stated(prose.slice(endOf(previous), cue.index).replace(/\bthe $/i, ''))
        : [];
    const earlier = isGuess ? before : before.filter((each) => reader.rivals(each, answers[0]!, true));
    const isFinal = /\b(?:final|wait|actually|sorry|correction)\b/i.test(sentenceBefore(prose, endOf(cue)));
    return { answers: afterRest([...earlier, ...answers], rest, reader), isFinal };
  }
  return undefined;
}

function inMark({ mark, text }: MarkedAnswer, reader: AnswerReader, depth: number): string[] {
  if (mark !== 'box' && depth + 1 < MAX_NESTED_MARKS && markedAnswers(text).length > 0)
    return finalAnswers(text, reader, depth + 1);
  const words = mark === 'box' ? ending(text).replace(/\\text\{([^{}]*)\}/g, '$1') : text;
  const statement = mark !== 'box' || /answer/i.test(words) ? lastStatement(words, reader) : undefined;
  return statement?.answers ?? reader.marked(text, mark);
}

function fromMarks(response: string, marks: MarkedAnswer[], reader: AnswerReader, depth: number): string[] {
  // The last mark is truncated or empty. An earlier mark was not meant as the final answer, so it does not count.
  if (!marks.at(-1)!.text) return [];
  const listed = listedWith(response, marks.slice(-MAX_LISTED).reverse(), joinsMarks);
  const marked = listed.flatMap((mark) => inMark(mark, reader, depth));
  const rest = ending(response.slice(marks.at(-1)!.end));
  const later = lastStatement(rest, reader, marked.length > 0);
  // A box around an intermediate value may hold no answer of the kind that is wanted.
  if (marked.length === 0) return later?.answers ?? reader.afterEmptyMark?.(rest) ?? [];
  const rivals = later?.answers.filter((answer) => reader.rivals(answer, marked[0]!, later.isFinal)) ?? [];
  if (rivals.length > 0) return later!.isFinal ? later!.answers : [...marked, ...rivals];
  return afterRest(marked, rest, reader);
}

/** The distinct answers that a response ends on: one, or several if it lists them or hedges, or none. */
export function finalAnswers(whole: string, reader: AnswerReader, depth = 0): string[] {
  const response = whole.slice(0, -PROSE_CHARACTERS) + withoutRejected(whole.slice(-PROSE_CHARACTERS));
  const marks = markedAnswers(response);
  const answers =
    marks.length > 0
      ? fromMarks(response, marks, reader, depth)
      : (lastStatement(response, reader)?.answers ?? reader.unstated(response));
  return [...new Set(answers)].filter((answer) => answer.trim());
}
