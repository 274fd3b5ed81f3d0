/**
 * The `math` verifier. It finds the final answer (find.ts), normalises it (clean.ts), parses it (answer.ts), and
 * compares its value with the gold answer's (compare.ts).
 */
import { z } from 'zod';
import type { Verdict, Verifier } from '../../core/interfaces/verifier.ts';
import { structured } from '../../datasets/formats/json-value.ts';
import { type ListedOptions, listedOptions } from '../listed-options.ts';
import { type Answer, readAnswer } from './answer.ts';
import { canonical, isHashed } from './canonical.ts';
import { clean, plainText } from './clean.ts';
import { Comparison, type Leniency } from './compare.ts';
import { findAnswer, findGold } from './find.ts';
import { BeyondLimit, LIMITS, Unreadable } from './limits.ts';
import { calculate } from './reals.ts';

/** A longer text is not a lone option letter, whatever markup it has. */
const MAX_LETTER_CHARACTERS = 40;

const options = z.strictObject({
  decimals: z
    .int()
    .min(1)
    .max(LIMITS.exactDigits)
    .default(6)
    .describe('A decimal with this many places stands for a value that rounds to it'),
  tolerance: z.number().min(0).max(0.5).default(0).describe('Relative error allowed, unless the gold is an integer'),
});

type Shown = Pick<Verdict, 'extracted' | 'voteKey'>;

const SHOWN_CHARACTERS = 200;

/** An answer as it was parsed. If it could not be, `problem` says why. */
interface Reading {
  /** Without layout, for answers that match as text. */
  plain: string;
  shown: Shown;
  answer?: Answer;
  problem?: string;
}

/** Integers of any length are compared as digits. */
function integerText(text: string): string | undefined {
  const bare = text.replace(/^[\s$]+/, '').trimEnd();
  const digits = /^(-?)(\d[\d,]*)(?:\.0+)?\$*\.?$/.exec(bare);
  if (!digits || (digits[2]!.includes(',') && !/^[1-9]\d{0,2}(?:,\d{3})+$/.test(digits[2]!))) return undefined;
  const size = digits[2]!.replaceAll(',', '').replace(/^0+/, '');
  return size ? digits[1] + size : '0';
}

function read(text: string): Reading {
  let plain = text.trim();
  try {
    if (text.length > LIMITS.characters) throw new BeyondLimit(`it has over ${LIMITS.characters} characters`);
    const cleaned = clean(text);
    plain = plainText(cleaned);
    const answer = readAnswer(cleaned);
    const spelling = calculate((reals) => canonical(reals, answer));
    const written = text
      .replace(/(?<!\\)\$|\\[()]/g, '')
      .replace(/\s+/g, ' ')
      .trim()
      .slice(0, SHOWN_CHARACTERS);
    return {
      plain,
      answer,
      shown: isHashed(spelling) ? { extracted: written, voteKey: spelling } : { extracted: spelling },
    };
  } catch (error) {
    if (!(error instanceof Unreadable)) throw error;
    return { plain, shown: { extracted: plain.slice(0, SHOWN_CHARACTERS) }, problem: error.message };
  }
}

function verdictOf(isCorrect: boolean, shown: Shown, reason?: string): Verdict {
  if (isCorrect) return { verdict: 'correct', reward: 1, ...shown };
  return { verdict: 'wrong', reward: 0, ...shown, ...(reason && { reason }) };
}

function compareReadings(gold: Reading, given: Reading, leniency: Leniency): Verdict {
  const [expected, found] = [gold.answer, given.answer];
  if (gold.plain === given.plain) return verdictOf(true, given.shown);
  if (!expected) return { verdict: 'error', reward: 0, reason: `cannot read the gold answer: ${gold.problem}` };
  if (!found) return verdictOf(false, given.shown, `cannot read the answer: ${given.problem}`);
  try {
    const isSame = calculate((reals) => new Comparison(reals, leniency).same(expected, found));
    const isHedge = found.kind === 'list' && expected.kind === 'scalar';
    return verdictOf(isSame, given.shown, isHedge ? 'several answers are listed' : undefined);
  } catch (error) {
    if (!(error instanceof Unreadable)) throw error;
    // The gold answer could be evaluated by itself, so the response is at fault. It is marked wrong, since an error
    // would spare it the penalty.
    return verdictOf(false, given.shown, `cannot compare the answer: ${error.message}`);
  }
}

function compare(gold: string, found: string, leniency: Leniency): Verdict {
  const [goldDigits, digits] = [integerText(gold), integerText(found)];
  if (goldDigits && digits) return verdictOf(goldDigits === digits, { extracted: digits });
  const given = read(found);
  // 2,74 is two guesses, unless it is the gold decimal itself, written with a decimal comma.
  const hasComma = /^-?\d+\.\d+$/.test(gold) && found === gold.replace('.', ',');
  return hasComma ? verdictOf(true, given.shown) : compareReadings(read(gold), given, leniency);
}

/** A list that the row stores as JSON is several spellings of one value, or else an answer with several parts. */
function goldFromList(gold: string, leniency: Leniency): string {
  const list = gold.startsWith('["') ? structured(gold) : undefined;
  if (!Array.isArray(list)) return gold;
  const items = list.map(String);
  return items.every((item) => compare(items[0]!, item, leniency).verdict === 'correct')
    ? items[0]!
    : items.join(' ; ');
}

const letterIn = (text: string): string | undefined =>
  text.length < MAX_LETTER_CHARACTERS ? /^\(?([A-Z])\)?$/.exec(plainText(clean(text)))?.[1] : undefined;

/**
 * Where the problem lists options, an option's letter and its value are the same answer, and a letter beside another
 * option's value is two guesses. Undefined if the options have no bearing on the verdict.
 */
function amongOptions(gold: string, found: string, listed: ListedOptions, leniency: Leniency): boolean | undefined {
  // Where options are letters themselves, a letter is a value.
  if (listed.size === 0 || [...listed.values()].some(letterIn)) return undefined;
  const same = (a: string, b: string): boolean => compare(a, b, leniency).verdict === 'correct';
  const withValue = (value: string): string[] =>
    [...listed.keys()].filter((letter) => same(listed.get(letter)!, value));
  const [goldLetter = '', letter = ''] = [letterIn(gold), letterIn(found)];
  if (listed.has(letter)) return listed.has(goldLetter) ? undefined : same(gold, listed.get(letter)!) || undefined;
  const { answer } = read(found);
  if (answer?.kind === 'option') {
    const meant = withValue(clean(found).replace(/^[^).:]*[).:]/, ''));
    return meant.length > 0 && !meant.includes(answer.letter) ? false : undefined;
  }
  return listed.has(goldLetter) ? withValue(found).join() === goldLetter : undefined;
}

export const math: Verifier<z.infer<typeof options>> = {
  name: 'math',
  summary: 'The final answer has the same mathematical value as the gold answer',
  options,
  verify({ response, answer, aliases = [], prompt, options: leniency }) {
    const golds = [answer, ...aliases].map((gold) => findGold(goldFromList(gold, leniency)));
    if (!golds[0]!.trim()) return { verdict: 'error', reward: 0, reason: 'the gold answer is empty' };
    const found = findAnswer(response);
    if (!found) return { verdict: 'wrong', reward: 0, reason: 'no answer found' };
    const listed = listedOptions(prompt);
    const verdicts = golds.map((gold) => {
      const verdict = compare(gold, found, leniency);
      const isCorrect = amongOptions(gold, found, listed, leniency);
      return isCorrect === undefined ? verdict : verdictOf(isCorrect, read(found).shown);
    });
    return verdicts.find(({ verdict }) => verdict === 'correct') ?? verdicts[0]!;
  },
};
