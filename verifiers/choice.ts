import { z } from 'zod';
import { finalAnswer, markedAnswers } from '../core/extract.ts';
import type { Message } from '../core/task.ts';
import type { Verifier } from '../core/verifier.ts';

const options = z.strictObject({});

/** The text of each option by its letter; empty if the prompt lists none. */
type Listed = Map<string, string>;

const SEARCHED_CHARACTERS = 4000;
/** MMLU-Pro has ten options. More letters count only if the prompt lists them. */
const USUAL_LETTERS = 'ABCDEFGHIJ';
const CUE =
  /\b(?:answer|ans|(?:correct|best|right|final) (?:option|choice)|I (?:would )?(?:choose|pick|select)|(?:that|this|which) leaves)(?![a-z])(?: (?:to|for) [^\n.:]{1,40}?(?= is\b))?(?:\s*(?:is|are|would be|should be|must be|will be|therefore|thus|clearly|[-:=.,>]))*\s*|答案[是为:：]+/gi;
const LETTER =
  /^(?:(?:the )?(?:option|choice|letter)\s?:? ?)?([([]? ?)([A-Z])(?![\p{L}\d']|[-+/^=] ?\w|\.\w\.)( ?[)\]])?/iu;
const ANOTHER = /^[ ,.]*(?:(?:or|and|maybe|perhaps|possibly|[/&,])\s*)+|^ (?=\(?[A-Z]\b)/;

function withoutMarkup(text: string): string {
  return text
    .normalize('NFKC')
    .replace(/\\(?:text\w*|math\w+|boxed)|\\[()[\] ,]|[*_`{}$"]/g, '')
    .replace(/[^\S\n]+/g, ' ')
    .trim();
}

const comparable = (text: string): string =>
  withoutMarkup(text)
    .toLowerCase()
    .replace(/\s|\.$/g, '');

function listedIn(prompt: Message[]): Listed {
  const listed: Listed = new Map();
  const asked = prompt.findLast(({ role }) => role === 'user')?.content ?? '';
  for (const [, letter, text] of asked.matchAll(/^ *\(?([A-Z])[).:] *(.+)$/gm)) {
    if (letter === 'A') listed.clear();
    if (letter!.charCodeAt(0) - 65 === listed.size) listed.set(letter!, comparable(text!));
  }
  return listed.size > 1 ? listed : new Map();
}

const isOffered = (letter: string, listed: Listed): boolean =>
  listed.size > 0 ? listed.has(letter) : USUAL_LETTERS.includes(letter);

/** The letters that a phrase opens with: one, or several if it hedges. */
function leadingLetters(phrase: string, listed: Listed): string[] {
  const letters: string[] = [];
  let rest = phrase;
  for (let match = LETTER.exec(rest); match; match = LETTER.exec(rest)) {
    const letter = match[2]!;
    rest = rest.slice(match[0].length);
    const isBare = match[0].length === 1;
    // "a" and "I" are words too, and a small letter before a word is more likely a variable.
    const mayBeWord = /[a-zAI]/.test(letter) && /^ (?!(?:is|or|and|because|since|as)\b)[a-z\d]/.test(rest);
    if ((isBare && mayBeWord) || !isOffered(letter.toUpperCase(), listed)) break;
    if (letters.length > 0 && /^ (?:is|are|would|does)(?:n't| not| wrong| incorrect| false)/.test(rest)) break;
    letters.push(letter.toUpperCase());
    const joiner = ANOTHER.exec(rest) ?? /^[^\n.]{1,60}? or (?=\([A-Z]\)|[A-Z][).] )/.exec(rest);
    if (!joiner) break;
    rest = rest.slice(joiner[0].length);
  }
  return letters;
}

/** A phrase names an option by its letter, or by giving its text in full. */
function namedBy(phrase: string, listed: Listed): string[] {
  const line = comparable(phrase.split('\n')[0]!);
  const byText = [...listed].filter(([, text]) => text === line).map(([letter]) => letter);
  if (byText.length === 1 && line.length > 1) return byText;
  if (/^[A-Z]{2,5}$/.test(phrase) && [...phrase].every((letter) => isOffered(letter, listed))) return [...phrase];
  const letters = leadingLetters(phrase, listed);
  return letters.length > 0 ? letters : byText;
}

function fromMarks(response: string, marked: string, listed: Listed): string[] {
  const [previous, last] = markedAnswers(response).slice(-2);
  const isPair =
    last && /^(?:[\s,$/]|\\[()]|or|and|maybe)*$/.test(response.slice(previous!.end, last.start).slice(0, 40));
  return [...(isPair ? fromProse(previous!.text, listed) : []), ...fromProse(marked, listed)];
}

function fromProse(response: string, listed: Listed): string[] {
  const text = withoutMarkup(response.trimEnd().slice(-SEARCHED_CHARACTERS));
  for (const cue of [...text.matchAll(CUE)].reverse()) {
    const phrase = text.slice(cue.index + cue[0].length);
    // "Answer choice (A) fails" and "the answer choices: (A) ..." discuss the options.
    if (/^answer\s*$/i.test(cue[0]) && /^(?:choice|option)/i.test(phrase) && phrase.length > 15) continue;
    const letters = namedBy(phrase, listed);
    if (letters.length === 0) continue;
    // "Answer: A" and straight after it "Answer: B" are two guesses.
    const before = text.slice(0, cue.index).toUpperCase().split(cue[0].toUpperCase());
    const rival = before.length > 1 ? /^\(?([A-Z])[).,\s]+(?:THE )?$/.exec(before.at(-1)!)?.[1] : undefined;
    return rival ? [rival, ...letters] : letters;
  }
  const claims = [
    ...text.matchAll(/\b((?:[A-Z]\)? (?:or|and) \(?)*[A-Z])\)? (?:is|are) (?:the )?(?:correct|right|best|answer)/g),
  ];
  if (claims.length > 0)
    return claims.flatMap((claim) => claim[1]!.match(/[A-Z]/g)!).filter((letter) => isOffered(letter, listed));
  const lines = text.split('\n').filter((line) => line.trim());
  const labelled = lines.filter((line) => /^ ?\(?[A-Z](?:[).:](?: |$)|$)/.test(line));
  // Going through the options, line by line, chooses none of them.
  if (labelled.length > 1) return labelled.flatMap((line) => leadingLetters(line.trim(), listed));
  const opening = namedBy(labelled[0]?.trim() ?? text, listed);
  if (opening.length > 0 && !/\b(?:not|wrong|incorrect)\b/.test(lines[0]!.slice(0, 25))) return opening;
  const closing = (lines.at(-1) ?? '').split(/(?<=[.!?]) (?=[A-Z][a-z])/).at(-1)!;
  if (/\b(?:not|wrong|incorrect)\b|n't/.test(closing)) return [];
  const mentions = closing.matchAll(
    /(?:[Oo]ption|[Cc]hoice) ?:? ?\(?([A-Z])\b|(?<!\w)\(([A-Z])\)|\b([A-Z]) or\b|(?:\b(?:is|so|hence|thus|or)|[.,]) ([A-Z])\.?$/g,
  );
  return [...mentions].map((mention) => mention.slice(1).join('')).filter((letter) => isOffered(letter, listed));
}

export const choice: Verifier<z.infer<typeof options>> = {
  name: 'choice',
  summary: 'The response picks the gold option of a multiple-choice question, and no other',
  options,
  verify({ response, answer, prompt }) {
    const gold = /^\(?([A-Z])[).]?$/.exec(withoutMarkup(answer).toUpperCase())?.[1];
    if (!gold) return { verdict: 'error', reward: 0, reason: 'the gold answer is not the letter of an option' };
    const inPrompt = listedIn(prompt);
    const listed = inPrompt.has(gold) ? inPrompt : new Map();
    const marked = finalAnswer(response);
    const picked = new Set(marked === undefined ? fromProse(response, listed) : fromMarks(response, marked, listed));
    const [extracted] = picked;
    if (picked.size !== 1) {
      return { verdict: 'wrong', reward: 0, reason: extracted ? 'several options are picked' : 'no option is picked' };
    }
    return extracted === gold
      ? { verdict: 'correct', reward: 1, extracted }
      : { verdict: 'wrong', reward: 0, extracted };
  },
};
