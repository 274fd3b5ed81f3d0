/** The `exact` verifier, which compares the final answer with the gold answer as text. */
import { z } from 'zod';
import type { Verifier } from '../core/interfaces/verifier.ts';
import { finalAnswer } from '../core/text/extract.ts';
import { cuePattern } from './answer-cues.ts';
import { type AnswerReader, finalAnswers, HEDGE } from './final-answer.ts';

const options = z.strictObject({ ignoreCase: z.boolean().default(false) });

/** A statement after a box competes with it only if it is this short. A longer one is taken for a remark. */
const MAX_RIVAL_WORDS = 3;
/**
 * Where a stated answer may end: at a full stop (but not that of "J." or "St."), a line break, or a clause such as
 * "because ..." or ", which ...".
 */
const SENTENCE_END =
  /(?<!\b(?:\p{Lu}|St|Mt|Mrs?|Ms|Dr|Jr|vs))\. +|。|\n|,? (?=(?:because|since) )|, (?=(?:it|which|as|they|he|she) \w+ )/gu;
/** Text in bold, quotes, backticks or dollars. */
const WRAPPED = /^(?:\*\*(.+)\*\*|"([^"]+)"|'([^']+)'|“(.+)”|`(.+)`|\$([^$]+)\$)$/s;

/**
 * The reason in "No, 7 divides it". After words other than yes, no, true and false it may be more answer, as in "Paris,
 * Texas".
 */
const REASON = /(?<=^(?:yes|no|true|false))(?:\*\*)?(?:, | \(| [-–—] )(?!.*\b(?:yes|no|true|false)\b)(?:\S+ ){2,}.*$/i;

const withoutStop = (text: string): string => (text.length > 1 ? text.replace(/(?<!\.)[.。।]$/, '') : text).trimEnd();

/** Without outer spacing, a final full stop, or the `\text{}` that a box needs around words. */
const bare = (text: string): string =>
  withoutStop(withoutStop(text.replaceAll('\r\n', '\n').trim()).replace(/^\\text(?:bf)?\{([^{}]*)\}$/, '$1'))
    .trim()
    .normalize('NFC');

const unwrapped = (text: string): string => bare(WRAPPED.exec(text)?.slice(1).join('') ?? text);

/**
 * Whether the text after a possible end of the answer is commentary. A sentence is. A word or two, a hedge, or another
 * line of data may be part of the answer.
 */
function isComment(rest: string, separator: string): boolean {
  const [line = ''] = rest.trimStart().split(/\n|(?<=[.!?]) /);
  if (HEDGE.exec(line)?.index === 0) return false;
  if (/^[.\s]*$|^[\s*]*(?:explanation|reason(?:ing)?|note)\b[*]*:/i.test(rest)) return true;
  const isSentence = line.split(' ').length >= 3 || /\p{Script=Han}{4}/u.test(line);
  return isSentence && (separator !== '\n' || /[.!?:。]$/.test(line.trimEnd()));
}

function statedAnswer(text: string): string {
  const rest = text.trimStart();
  const end = [...rest.matchAll(SENTENCE_END)].find(
    ({ 0: separator, index }) => /^,? $/.test(separator) || isComment(rest.slice(index + separator.length), separator),
  );
  // Cut what follows a JSON value, a reason, a stock sign-off, "!", and closing stars (the cue matched the opening
  // ones).
  const phrase = bare(rest.slice(0, end?.index))
    .replace(/^("[^"]*")\s*(?:\}|,\s*"\w+":.*)$/s, '$1')
    .replace(REASON, '')
    .replace(/\.? ?I hope it is correct$|(?<=[^*])\*\*$|(?<=\p{L}{2})!$/u, '');
  return unwrapped(phrase);
}

const reader: AnswerReader = {
  cue: cuePattern(),
  marked: (content) => [bare(finalAnswer(content) ?? content)],
  stated: (text) => [statedAnswer(text)].filter(Boolean),
  unstated: (response) => [bare(response)],
  rivals: (stated, _marked, isFinal) => isFinal && stated.split(' ').length <= MAX_RIVAL_WORDS,
};

export const exact: Verifier<z.infer<typeof options>> = {
  name: 'exact',
  summary: 'The final answer, or else the whole response, is the gold text, but for outer spacing and a final stop',
  options,
  verify({ response, answer, aliases = [], options: { ignoreCase } }) {
    const cased = (text: string): string => (ignoreCase ? text.toLowerCase() : text);
    const accepted = [answer, ...aliases].map((gold) => cased(bare(finalAnswer(gold) ?? gold)));
    if (!accepted[0]) return { verdict: 'error', reward: 0, reason: 'the gold answer is empty' };
    const found = [...new Set(finalAnswers(response, reader).map(cased))];
    // The gold text may itself hold words such as "the answer is", so it always passes when it is given verbatim.
    const verbatim = cased(bare(/^\s*<answer>([^<]*)<\/answer>\s*$/.exec(response)?.[1] ?? response));
    const extracted = found.join(' ; ') || verbatim;
    // Quotes are taken off a stated answer, but they may belong to it, as where the gold text is a string in code.
    const quoted = accepted.filter((gold) => cased(response).includes(gold)).map(unwrapped);
    const isAccepted = (each: string): boolean => accepted.includes(each) || quoted.includes(each);
    if (accepted.includes(verbatim) || (found.length > 0 && found.every(isAccepted)))
      return { verdict: 'correct', reward: 1, extracted };
    if (found.length === 0) return { verdict: 'wrong', reward: 0, reason: 'no answer found' };
    return { verdict: 'wrong', reward: 0, extracted, ...(found.length > 1 && { reason: 'several answers are given' }) };
  },
};
