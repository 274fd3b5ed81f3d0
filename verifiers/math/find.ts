/** The `AnswerReader` of `math`: it picks the mathematics out of a response's prose, for `finalAnswers`. */
import { markedAnswers } from '../../core/text/extract.ts';
import { cuePattern } from '../answer-cues.ts';
import {
  type AnswerReader,
  CONNECTIVE,
  ending,
  finalAnswers,
  HEDGE,
  lastStatement,
  listedWith,
  type Span,
} from '../final-answer.ts';
import { readAnswer } from './answer.ts';
import { clean } from './clean.ts';
import { attempt, BeyondLimit, LIMITS } from './limits.ts';

/** A stated answer with no mathematics in it, such as "no solution", may have this many words. */
const MAX_ANSWER_WORDS = 4;
/** Mathematics between `$$`, `\[ \]`, `\( \)` or `$`. */
const DELIMITED = /\$\$(.+?)\$\$|\\\[(.+?)\\\]|\\\((.+?)\\\)|(?<!\\)\$((?:\\.|[^$\\\n])+)\$(?!\d)/gs;
const NUMBER = String.raw`(?:\d+(?:,\d{3}(?!\d))*(?:\.\d+)?|\.\d+)`;
/** A group in braces, nested up to three deep. */
const GROUP = String.raw`\{(?:[^{}]|\{(?:[^{}]|\{[^{}]*\})*\})*\}`;
/** A number, a fraction, a root or pi. */
const FACTOR = String.raw`(?:${NUMBER}(?:e[-+]?\d+)?|\\[dt]?frac${GROUP}${GROUP}|\\sqrt${GROUP}|(?:√|sqrt)\(?\d+\)?|\\?pi\b|π)`;
/**
 * Mathematics with no delimiters: a tuple such as `(1, -2)`, or factors joined by operators, with any sign, currency
 * and suffix, as in `-$1,200`, `2 1/3`, `3*10^4`, `2x` and `15 percent`. The number in "Step 2" is not matched.
 */
const BARE = new RegExp(
  String.raw`[([]-?[\d./]+(?:, ?-?[\d./]+)+[)\]]|(?<![\w.^]|\b[Ss]tep )(?:(?<![)%] ?|\d )[-−])?(?:\\?[$£€])?-?(?:\d+ (?=\d+/\d))?${FACTOR}` +
    String.raw`(?:(?: ?[-+*/×^] ?|:|(?=[\\√π]|sqrt|pi))${FACTOR}|\^${GROUP}|[²³½¼¾])*(?: ?\\?%|°|[abcknpqrtxyz]\b| (?:percent|thousand|million|billion)\b)?`,
  'g',
);

const asList = (answers: string[]): string => [...new Set(answers)].join(' ; ');

function readsAsMath(text: string): boolean {
  if (text.length > LIMITS.characters) return false;
  try {
    const answer = attempt(() => readAnswer(clean(text)));
    const items = answer?.kind === 'list' ? answer.items : [answer];
    return items.every((item) => item && (item.kind !== 'text' || /[∞∅]/.test(item.text)));
  } catch (error) {
    if (error instanceof BeyondLimit) return true;
    throw error;
  }
}

/** The stretches of mathematics in prose. Two prices are not a pair of dollar delimiters. */
function spansIn(prose: string): Span[] {
  const spans: Span[] = [];
  const outside = prose.replace(DELIMITED, (match: string, ...groups: unknown[]) => {
    const text = groups.slice(0, 4).join('');
    if (groups[3] && /^\d[\d,.]* [a-z]{2,}[ ,.]/.test(text)) return match;
    spans.push({ text, start: groups[4] as number, end: (groups[4] as number) + match.length });
    return '\0'.repeat(match.length);
  });
  // The "1." of a numbered list is no answer. Masking with NULs keeps the positions.
  const unnumbered = outside.replace(/^\d+[.)](?= (?!or\b|maybe\b))/gim, (label) => '\0'.repeat(label.length));
  for (const match of unnumbered.matchAll(BARE)) {
    spans.push({ text: match[0], start: match.index, end: match.index + match[0].length });
  }
  return spans.sort((a, b) => a.start - b.start);
}

const joinsInProse = (gap: string): boolean => gap.length < 40 && (CONNECTIVE.test(gap) || HEDGE.test(gap));

/** The first or last piece of mathematics in a sentence, with any that it is listed with. Bold pieces are preferred. */
function fromSentence(sentence: string, pick: 'first' | 'last'): string | undefined {
  const spans = spansIn(sentence);
  const bold = spans.filter((span) => sentence.slice(0, span.start).split('**').length % 2 === 0);
  const ordered = bold.length > 0 && !HEDGE.test(sentence) ? bold : spans;
  // In "the answer is 3 + 4 = 7" the answer follows the last sign.
  const results = ordered.filter((span) => !/^[^,;=]{0,20}=/.test(sentence.slice(span.end)) || HEDGE.test(sentence));
  const candidates = results.length > 0 ? results : ordered;
  // In "the largest $n$ is 34" the subject is no answer.
  const stated = candidates.findIndex((span) => /\b(?:is|are|equals)[ :*]*$/.test(sentence.slice(0, span.start)));
  if (pick === 'last') candidates.reverse();
  else if (stated > 0 && !/\bor\b/.test(sentence)) candidates.splice(0, stated);
  // "is not 5" and "more than 5" give no answer.
  if (!candidates[0] || /(?:\bnot|n't|\bthan)(?: be| equal(?: to)?)? ?$/.test(sentence.slice(0, candidates[0].start)))
    return undefined;
  return asList(listedWith(sentence, candidates, joinsInProse).map((span) => span.text));
}

/** The text up to the end of the first sentence; displayed mathematics may run over several lines. */
function firstSentence(text: string): string {
  const masked = text.replace(/\$\$.+?\$\$|\\\[.+?\\\]|\b[ap]\.m\./gs, (match) => 'x'.repeat(match.length));
  const end = /\n(?!\s*or\b)|[.。।](?=\s|$)(?!\s*(?:or|maybe)\b)/i.exec(masked);
  return text.slice(0, end?.index).replace(/\.? ?I hope it is correct$/, '');
}

function phraseAfter(text: string): string | undefined {
  const sentence = firstSentence(text.trimStart()).trim();
  // Outside delimiters, "20!" is an exclamation. In JSON, the value ends where the next key starts.
  const phrase = sentence.replace(/^\*+|(?<![*!])[*!]+$|, ?"\w+":.*/g, '');
  if (readsAsMath(phrase)) return phrase;
  return (
    fromSentence(sentence, 'first') ?? (phrase && phrase.split(' ').length <= MAX_ANSWER_WORDS ? phrase : undefined)
  );
}

/** For a response with no mark or statement: all of it if it is mathematics, or else the last mathematics in it. */
function fromProse(response: string): string | undefined {
  const whole = response.trim();
  const prose = ending(whole);
  const isOneStatement = !whole.includes('\n') || /^(?:\$|\\\[|\\begin)/.test(whole);
  // Two Latin letters in a row outside a command, or three letters of another script.
  const hasWords = /(?<![\\{\w])[A-Za-z]{2,}\b|[^\P{L}A-Za-z]{3}/u.test(
    whole.replace(/\\(?:text\w*|mbox)\{[^{}]*\}|sqrt|sin|cos|log|ln|pi/g, ''),
  );
  if (isOneStatement && (!hasWords || readsAsMath(whole))) return whole;
  const masked = prose.replace(/\$\$.+?\$\$|\\\[.+?\\\]/gs, (match) => match.replace(/\s/g, ' '));
  // Lines that hold only a number stay together, as the list that they are.
  const sentences = masked.split(/(?<!^[-•\d.,) $]+)\n|(?<=[.?!])\s+(?=[A-Z])(?!Or\b|Maybe\b)/m);
  const last = sentences.findLast((sentence) => /(?<![Ss]tep |\d)\d|\$.+\$|\\[([]|π/.test(sentence));
  return last === undefined
    ? (/^(?:yes|no|true|false)(?=[,.] (?!or\b))/i.exec(whole)?.[0] ?? whole)
    : fromSentence(last, 'last');
}

const listOf = (answer: string | undefined): string[] => (answer ? [answer] : []);
const isInteger = (text: string): boolean => /^\$?-?\d+\$?$/.test(text);

const reader: AnswerReader = {
  // GSM8K's model solutions end in a line such as `A: 18`.
  cue: cuePattern('^ ?A:'),
  // A box holds the answer itself. Other marks may hold a sentence.
  marked: (content, mark) => listOf(mark === 'box' || readsAsMath(content) ? content : fromProse(content)),
  stated: (text) => listOf(phraseAfter(text)),
  unstated: (response) => listOf(fromProse(response)),
  // After \boxed{1/3}, "the answer is 0.33" only rounds it. So a statement competes only if both are integers, or if it
  // calls itself final and is a whole number, a fraction or a formula.
  rivals: (stated, marked, isFinal) =>
    (isInteger(stated) && isInteger(marked)) || (isFinal && /^\$[^$\d]*\d[^$]*\$$|^-?\d+(?:\/\d+)?%?$/.test(stated)),
};

/** The final answer of a response, or the empty text. Several answers come back as a list. */
export const findAnswer = (response: string): string => asList(finalAnswers(response, reader));

/** A gold answer is the whole text, unless that is a worked solution or a sentence around one formula. */
export function findGold(answer: string): string {
  if (markedAnswers(answer).length > 0) return findAnswer(answer);
  // A range may be given twice, as in `n > 2 : (2, \infty)`.
  const range = /^[^:{}]*(?:[<>]|\\[lg]eq)[^:]*: ?([([][^:]*,[^:]*[)\]])\$?$/.exec(answer.slice(0, 200))?.[1];
  if (range && answer.length <= 200) return range;
  // Between dollars, the m of `2 m` is a variable and not a metre.
  if (/^\$[^$]+\$$/.test(answer)) return answer.replace(/(?<=\d) (?=[A-Za-z][$^/])/, '');
  if (!/[A-Za-z]{2} |^A:/m.test(answer) || readsAsMath(answer)) return answer;
  return asList(lastStatement(answer, reader)?.answers ?? []) || answer;
}
