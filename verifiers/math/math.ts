import { z } from 'zod';
import type { Verdict, Verifier } from '../../core/verifier.ts';
import { type Answer, readAnswer } from './answer.ts';
import { canonical } from './canonical.ts';
import { clean, plainText } from './clean.ts';
import { Comparison, type Leniency } from './compare.ts';
import { findAnswer, findGold } from './find.ts';
import { BeyondLimit, LIMITS, Unreadable } from './limits.ts';
import { calculate } from './reals.ts';

const options = z.strictObject({
  decimals: z.int().min(1).default(6).describe('A decimal with so many places stands for a value that rounds to it'),
  tolerance: z.number().min(0).max(0.5).default(0).describe('Relative error allowed, unless the gold is an integer'),
});

interface Reading {
  /** Without layout, for answers that match as text. */
  plain: string;
  extracted: string;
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
    return { plain, answer, extracted: calculate((reals) => canonical(reals, answer)) };
  } catch (error) {
    if (!(error instanceof Unreadable)) throw error;
    return { plain, extracted: plain.slice(0, 200), problem: error.message };
  }
}

function verdictOf(isCorrect: boolean, extracted: string, reason?: string): Verdict {
  if (isCorrect) return { verdict: 'correct', reward: 1, extracted };
  return { verdict: 'wrong', reward: 0, extracted, ...(reason && { reason }) };
}

function judge(gold: Reading, given: Reading, leniency: Leniency): Verdict {
  const [expected, found] = [gold.answer, given.answer];
  if (gold.plain === given.plain) return verdictOf(true, given.extracted);
  if (!expected) return { verdict: 'error', reward: 0, reason: `cannot read the gold answer: ${gold.problem}` };
  if (!found) return verdictOf(false, given.extracted, `cannot read the answer: ${given.problem}`);
  try {
    const isSame = calculate((reals) => new Comparison(reals, leniency).same(expected, found));
    const isHedge = found.kind === 'list' && expected.kind === 'scalar';
    return verdictOf(isSame, given.extracted, isHedge ? 'several answers are listed' : undefined);
  } catch (error) {
    if (!(error instanceof Unreadable)) throw error;
    // The gold answer was evaluated alone, so the response is the cause, and must not escape its zero as an error.
    return verdictOf(false, given.extracted, `cannot compare the answer: ${error.message}`);
  }
}

export const math: Verifier<z.infer<typeof options>> = {
  name: 'math',
  summary: 'The final answer has the same mathematical value as the gold answer',
  options,
  verify({ response, answer, options: leniency }) {
    const gold = findGold(answer);
    if (!gold.trim()) return { verdict: 'error', reward: 0, reason: 'the gold answer is empty' };
    const found = findAnswer(response);
    if (!found?.trim()) return { verdict: 'wrong', reward: 0, reason: 'no answer found' };
    const [goldDigits, digits] = [integerText(gold), integerText(found)];
    if (goldDigits && digits) return verdictOf(goldDigits === digits, digits);
    const verdict = judge(read(gold), read(found), leniency);
    // 2,74 is two guesses, unless it is the gold decimal itself, written with a decimal comma.
    const hasComma = /^-?\d+\.\d+$/.test(gold) && found === gold.replace('.', ',');
    return hasComma ? verdictOf(true, verdict.extracted!) : verdict;
  },
};
