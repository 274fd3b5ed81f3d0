import { z } from 'zod';
import {
  containsWord,
  count,
  countCapitalWords,
  countEnclosed,
  countSentences,
  countWords,
  dividedParts,
  escaped,
  isInLanguage,
  isLowerCase,
  isUpperCase,
  LANGUAGES,
} from './text.ts';

export type Follows = (response: string) => boolean;

/** Parses an instruction's arguments into its check. */
function kind<Shape extends z.ZodRawShape>(
  shape: Shape,
  follows: (response: string, given: z.infer<z.ZodObject<Shape>>) => boolean,
): z.ZodType<Follows> {
  return z.object(shape).transform((given) => (response: string) => follows(response, given));
}

const amount = z.union([z.number(), z.string().regex(/^\d+$/).transform(Number)]).pipe(z.int().min(0));
const phrase = z.string().trim().min(1);
const relation = z.enum(['less than', 'at least']);
const holds = (found: number, how: z.infer<typeof relation>, limit: number): boolean =>
  how === 'less than' ? found < limit : found >= limit;
const occurrences = (text: string, part: string): number => text.toLowerCase().split(part.toLowerCase()).length - 1;

function isJson(response: string): boolean {
  try {
    JSON.parse(response.trim().replace(/^```(?:json)?|```$/gi, ''));
    return true;
  } catch {
    return false;
  }
}

function countHighlights(response: string): number {
  const marked = [...(response.match(/\*[^\n*]*\*/g) ?? []), ...(response.match(/\*\*[^\n*]*\*\*/g) ?? [])];
  return marked.filter((span) => /[^\s*]/.test(span)).length;
}

function hasTitle(line: string): boolean {
  const start = line.indexOf('<<');
  return start >= 0 && /[^\s<>]/.test(line.slice(start, Math.max(start, line.lastIndexOf('>>'))));
}

/** The 25 kinds of IFEval (Zhou et al. 2023), under the ids and argument names that its data uses. */
export const KINDS = new Map<string, z.ZodType<Follows>>(
  Object.entries({
    'keywords:existence': kind({ keywords: z.array(phrase) }, (text, { keywords }) =>
      keywords.every((keyword) => occurrences(text, keyword) > 0),
    ),
    'keywords:frequency': kind({ keyword: phrase, frequency: amount, relation }, (text, given) =>
      holds(occurrences(text, given.keyword), given.relation, given.frequency),
    ),
    'keywords:forbidden_words': kind({ forbidden_words: z.array(phrase) }, (text, given) =>
      given.forbidden_words.every((word) => !containsWord(text, word)),
    ),
    'keywords:letter_frequency': kind(
      { letter: phrase, let_frequency: amount, let_relation: relation },
      (text, given) => holds(occurrences(text, given.letter), given.let_relation, given.let_frequency),
    ),
    'language:response_language': kind({ language: z.enum(LANGUAGES) }, (text, { language }) =>
      isInLanguage(text, language),
    ),
    'length_constraints:number_sentences': kind({ num_sentences: amount, relation }, (text, given) =>
      holds(countSentences(text), given.relation, given.num_sentences),
    ),
    'length_constraints:number_paragraphs': kind(
      { num_paragraphs: amount },
      (text, given) => dividedParts(text, '***')?.length === given.num_paragraphs,
    ),
    'length_constraints:number_words': kind({ num_words: amount, relation }, (text, given) =>
      holds(countWords(text), given.relation, given.num_words),
    ),
    'length_constraints:nth_paragraph_first_word': kind(
      { num_paragraphs: amount, nth_paragraph: amount, first_word: phrase },
      (text, given) => {
        const paragraphs = text.split('\n\n').filter((paragraph) => paragraph.trim());
        const first = /^\s*['"]*([^\s.,?!'"]*)/.exec(paragraphs[given.nth_paragraph - 1] ?? '')![1]!;
        return paragraphs.length === given.num_paragraphs && first.toLowerCase() === given.first_word.toLowerCase();
      },
    ),
    'detectable_content:number_placeholders': kind(
      { num_placeholders: amount },
      (text, given) => countEnclosed(text, '[', ']') >= given.num_placeholders,
    ),
    'detectable_content:postscript': kind({ postscript_marker: phrase }, (text, given) =>
      new RegExp(escaped(given.postscript_marker).replace(/\\\.(?!$)/g, '\\.\\s?'), 'i').test(text),
    ),
    'detectable_format:number_bullet_lists': kind(
      { num_bullets: amount },
      (text, given) => count(text, /^[^\S\n]*(?:\*[^*]|-)/gm) === given.num_bullets,
    ),
    'detectable_format:constrained_response': kind({}, (text) => /My answer is (?:yes|no|maybe)\./.test(text)),
    'detectable_format:number_highlighted_sections': kind(
      { num_highlights: amount },
      (text, given) => countHighlights(text) >= given.num_highlights,
    ),
    'detectable_format:multiple_sections': kind(
      { section_spliter: phrase, num_sections: amount },
      (text, given) => count(text, new RegExp(`${escaped(given.section_spliter)}\\s?\\d+`, 'g')) >= given.num_sections,
    ),
    'detectable_format:json_format': kind({}, isJson),
    'detectable_format:title': kind({}, (text) => text.split('\n').some(hasTitle)),
    'combination:two_responses': kind({}, (text) => {
      const parts = dividedParts(text, '******');
      return parts?.length === 2 && parts[0] !== parts[1];
    }),
    'combination:repeat_prompt': kind({ prompt_to_repeat: phrase }, (text, given) =>
      text.trim().toLowerCase().startsWith(given.prompt_to_repeat.toLowerCase()),
    ),
    'startend:end_checker': kind({ end_phrase: phrase }, (text, given) =>
      text
        .trim()
        .replace(/(?<!")"+$/, '')
        .toLowerCase()
        .endsWith(given.end_phrase.toLowerCase()),
    ),
    'startend:quotation': kind({}, (text) => /^".*"$/s.test(text.trim())),
    'change_case:capital_word_frequency': kind(
      { capital_frequency: amount, capital_relation: relation },
      (text, given) => holds(countCapitalWords(text), given.capital_relation, given.capital_frequency),
    ),
    'change_case:english_capital': kind({}, (text) => isUpperCase(text) && isInLanguage(text, 'en')),
    'change_case:english_lowercase': kind({}, (text) => isLowerCase(text) && isInLanguage(text, 'en')),
    'punctuation:no_comma': kind({}, (text) => !text.includes(',')),
  }),
);
