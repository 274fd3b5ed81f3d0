import { z } from 'zod';
import { finalAnswer } from '../core/extract.ts';
import type { Verifier } from '../core/verifier.ts';

const options = z.strictObject({ ignoreCase: z.boolean().default(false) });

function canonical(text: string, ignoreCase: boolean): string {
  const answer = (finalAnswer(text) ?? text).replaceAll('\r\n', '\n').trim();
  const bare = (answer.length > 1 ? answer.replace(/(?<!\.)[.。]$/, '') : answer).trimEnd().normalize('NFC');
  return ignoreCase ? bare.toLowerCase() : bare;
}

export const exact: Verifier<z.infer<typeof options>> = {
  name: 'exact',
  summary: 'The marked answer, or else the whole response, is the gold text, but for outer spacing and a final stop',
  options,
  verify({ response, answer, options: { ignoreCase } }) {
    const gold = canonical(answer, ignoreCase);
    if (!gold) return { verdict: 'error', reward: 0, reason: 'the gold answer is empty' };
    const extracted = canonical(response, ignoreCase);
    if (!extracted) return { verdict: 'wrong', reward: 0, reason: 'no answer found' };
    return extracted === gold
      ? { verdict: 'correct', reward: 1, extracted }
      : { verdict: 'wrong', reward: 0, extracted };
  },
};
