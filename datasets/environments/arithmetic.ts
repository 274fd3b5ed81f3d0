import { z } from 'zod';
import type { Environment } from '../../core/interfaces/environment.ts';

const options = z.strictObject({
  digits: z.int().min(1).max(12).default(1).describe('Digits of each term'),
  slip: z.number().min(0).max(1).default(0).describe('How often the trace forgets the last term, as a flawed teacher'),
  question: z.string().includes('{sum}').default('{sum}=').describe('The prompt, with {sum} for the terms'),
});

/** Difficulty d has d + 2 terms. The trace lists the running totals: `3+5+1=` gives `8 #### 9`. */
export const arithmetic: Environment<z.infer<typeof options>> = {
  name: 'arithmetic',
  summary: 'Add a list of numbers',
  options,
  generate({ random, difficulty, options: { digits, slip, question } }) {
    const terms = Array.from({ length: difficulty + 2 }, () => random.integer(0, 10 ** digits - 1));
    const totals: number[] = [];
    for (const term of terms) totals.push((totals.at(-1) ?? 0) + term);
    const worked = random.uniform() < slip ? totals.slice(0, -1) : totals;
    return {
      prompt: question.replace('{sum}', terms.join('+')),
      answer: String(totals.at(-1)),
      trace: [...worked.slice(1, -1), `#### ${worked.at(-1)}`].join(' '),
      data: { terms },
    };
  },
};
