import { z } from 'zod';
import type { Verifier } from '../../core/verifier.ts';
import { finalAnswer } from '../extract.ts';

const options = z.strictObject({});
const canonical = (text: string): string => text.replace(/[\s$]|,(?=\d{3})|\.$/g, '');

export const math: Verifier<z.infer<typeof options>> = {
  name: 'math',
  summary: 'The final answer has the same mathematical value as the gold answer',
  options,
  verify({ response, answer }) {
    const found = finalAnswer(response) ?? response.match(/-?\d[\d,]*(?:\.\d+)?/g)?.at(-1);
    if (!found) return { verdict: 'wrong', reward: 0, reason: 'no answer found' };
    const extracted = canonical(found);
    return extracted === canonical(finalAnswer(answer) ?? answer)
      ? { verdict: 'correct', reward: 1, extracted }
      : { verdict: 'wrong', reward: 0, extracted };
  },
};
