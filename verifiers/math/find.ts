import { type MarkedAnswer, markedAnswers } from '../../core/extract.ts';
import { readAnswer } from './answer.ts';
import { clean } from './clean.ts';
import { attempt, BeyondLimit, LIMITS } from './limits.ts';

/** Prose is searched only near its end. */
const PROSE_CHARACTERS = 4000;
const MAX_ANSWER_WORDS = 4;
const MAX_LISTED = 50;
const CUE = new RegExp(
  String.raw`\b(?<!(?:find|get|check|verify) the )(?:answers?|final result)\b[*" ]*(?:(?:to|for|of) [^\n.:=]{1,60}? )?` +
    String.raw`(?:(?:is|are|(?:would|will|should|must) be)\b[*: ]*|[:=][* ]*)|^[#* ]{0,8}(?:final )?answer\**$|^ ?A:|答案[是为:：]+`,
  'gim',
);
const HEDGE = /\b(?:or|maybe|perhaps|possibly|alternatively|(?:could|might|may) (?:also )?be)\b/i;
const CORRECTION =
  /\b(?:wait|actually|sorry|correction|mistake|instead|rather|no|so|therefore|thus|hence|final|gives)\b/i;
const CONNECTIVE = /^(?:[\s,;$*]|\\[()[\],; ]|\\q?quad|\\text|[{}]|and|or|\n[-•] |\n\d+[.)] )*$|^ to $/;
const DELIMITED = /\$\$(.+?)\$\$|\\\[(.+?)\\\]|\\\((.+?)\\\)|(?<!\\)\$((?:\\.|[^$\\\n])+)\$(?!\d)/gs;
const NUMBER = String.raw`(?:\d+(?:,\d{3}(?!\d))*(?:\.\d+)?|\.\d+)`;
const GROUP = String.raw`\{(?:[^{}]|\{(?:[^{}]|\{[^{}]*\})*\})*\}`;
const FACTOR = String.raw`(?:${NUMBER}(?:e[-+]?\d+)?|\\[dt]?frac${GROUP}${GROUP}|\\sqrt${GROUP}|(?:√|sqrt)\(?\d+\)?|\\?pi\b|π)`;
const BARE = new RegExp(
  String.raw`[([]-?[\d./]+(?:, ?-?[\d./]+)+[)\]]|(?<![\w.^]|\b[Ss]tep )(?:(?<![)%] ?|\d )[-−])?(?:\\?[$£€])?-?(?:\d+ (?=\d+/\d))?${FACTOR}` +
    String.raw`(?:(?: ?[-+*/×^] ?|:|(?=[\\√π]|sqrt|pi))${FACTOR}|\^${GROUP}|[²³½¼¾])*(?: ?\\?%|°|[abcknpqrtxyz]\b| (?:percent|thousand|million|billion)\b)?`,
  'g',
);

interface Span {
  text: string;
  start: number;
  end: number;
}

const ending = (text: string): string =>
  text.length > PROSE_CHARACTERS ? text.slice(-PROSE_CHARACTERS).replace(/^\S*/, '') : text;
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
  const unnumbered = outside.replace(/^\d+[.)](?= )/gm, (label) => '\0'.repeat(label.length));
  for (const match of unnumbered.matchAll(BARE)) {
    spans.push({ text: match[0], start: match.index, end: match.index + match[0].length });
  }
  return spans.sort((a, b) => a.start - b.start);
}

/** The first span with those that it is listed with, which then stand or fall together. */
function listedWith<T extends Span>(text: string, spans: T[], joins: (gap: string) => boolean): T[] {
  const run = [spans[0]!];
  for (const span of spans.slice(1)) {
    const last = run.at(-1)!;
    if (!joins(text.slice(Math.min(span.end, last.end), Math.max(span.start, last.start)))) break;
    run.push(span);
  }
  return run.sort((a, b) => a.start - b.start);
}

const joinsInProse = (gap: string): boolean => gap.length < 40 && (CONNECTIVE.test(gap) || HEDGE.test(gap));

function joinsMarks(gap: string): boolean {
  if (gap.length > 60) return false;
  return (
    CONNECTIVE.test(gap) ||
    HEDGE.test(gap) ||
    !(/[.!?]\s|\n\n/.test(gap) || CORRECTION.test(gap) || /^\W*(?:=|\\approx)\W*$/.test(gap))
  );
}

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
  if (!candidates[0] || /(?:\bnot|n't|\bthan)(?: be| equal(?: to)?)? ?$/.test(sentence.slice(0, candidates[0].start)))
    return undefined;
  return asList(listedWith(sentence, candidates, joinsInProse).map((span) => span.text));
}

/** The text up to the end of the first sentence; displayed mathematics may run over several lines. */
function firstSentence(text: string): string {
  const masked = text.replace(/\$\$.+?\$\$|\\\[.+?\\\]|\b[ap]\.m\./gs, (match) => 'x'.repeat(match.length));
  const end = /\n(?!\s*or\b)|[.。](?=\s|$)(?!\s*(?:or|maybe)\b)/i.exec(masked);
  return text.slice(0, end?.index).replace(/\.? ?I hope it is correct$/, '');
}

function phraseAfter(prose: string, cue: RegExpExecArray): string | undefined {
  const sentence = firstSentence(prose.slice(cue.index + cue[0].length).trimStart()).trim();
  // Outside delimiters, "20!" is an exclamation. In JSON, the value ends where the next key starts.
  const phrase = sentence.replace(/^\*+|(?<![*!])[*!]+$|, ?"\w+":.*/g, '');
  if (readsAsMath(phrase)) return phrase;
  return (
    fromSentence(sentence, 'first') ?? (phrase && phrase.split(' ').length <= MAX_ANSWER_WORDS ? phrase : undefined)
  );
}

/** What follows the last "the answer is". Two lines running that say it in the same words are two guesses. */
function afterCue(prose: string): string | undefined {
  const cues = [...prose.matchAll(CUE)];
  const [previous, last] = [cues.at(-2), cues.at(-1)];
  const answer = last && phraseAfter(prose, last);
  if (!answer || previous?.[0] !== last[0]) return answer;
  const gap = prose.slice(previous.index + previous[0].length, last.index);
  return /^[-\d\s$,./]+(?:the )?$/i.test(gap) ? asList([phraseAfter(prose, previous) ?? answer, answer]) : answer;
}

function fromProse(response: string): string | undefined {
  const whole = response.trim();
  const prose = ending(whole);
  const cued = afterCue(prose);
  if (cued !== undefined) return cued;
  const isOneStatement = !whole.includes('\n') || /^(?:\$|\\\[|\\begin)/.test(whole);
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

const MAX_NESTED_MARKS = 4;
const RIVAL = /^[\s$)\]\\,(]*or (?:maybe |possibly )?\$?(-?\d+(?:[./]\d+)?%?)\$?\)?\.?\s*$/;

/** A box holds the answer itself, unless it spells out "the answer is". Other marks may hold a sentence. */
function contentOf({ mark, text }: MarkedAnswer, depth: number): string {
  if (mark !== 'box') return findAnswer(text, depth + 1) ?? '';
  return (/answer/i.test(text) && afterCue(ending(text).replace(/\\text\{([^{}]*)\}/g, '$1'))) || text;
}

/** The final answer of a response, found without looking at the gold answer. Several answers come back as a list. */
export function findAnswer(response: string, depth = 0): string | undefined {
  const marks = depth < MAX_NESTED_MARKS ? markedAnswers(response) : [];
  if (marks.length === 0) return depth > 0 && readsAsMath(response) ? response : fromProse(response);
  const rest = response.slice(marks.at(-1)!.end);
  const restated = /final answer/i.test(rest) ? afterCue(ending(rest)) : undefined;
  if (restated && /^\$[^$\d]*\d[^$]*\$$/.test(restated)) return restated;
  const listed = listedWith(response, marks.slice(-MAX_LISTED).reverse(), joinsMarks);
  const rival = RIVAL.exec(rest.slice(0, 80))?.slice(1) ?? [];
  return asList([...listed.map((mark) => contentOf(mark, depth)), ...rival]);
}

/** A gold answer is the whole text, unless that is a worked solution or a sentence around one formula. */
export function findGold(answer: string): string {
  if (markedAnswers(answer).length > 0) return findAnswer(answer) ?? '';
  // A range may be given twice, as in `n > 2 : (2, \infty)`.
  const range = /^[^:{}]*(?:[<>]|\\[lg]eq)[^:]*: ?([([][^:]*,[^:]*[)\]])\$?$/.exec(answer.slice(0, 200))?.[1];
  if (range && answer.length <= 200) return range;
  // Between dollars, the m of `2 m` is a variable and not a metre.
  if (/^\$[^$]+\$$/.test(answer)) return answer.replace(/(?<=\d) (?=[A-Za-z][$^/])/, '');
  if (!/[A-Za-z]{2} |^A:/m.test(answer) || readsAsMath(answer)) return answer;
  return afterCue(ending(answer)) ?? answer;
}
