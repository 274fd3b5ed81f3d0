import { z } from 'zod';
import { InputError } from '../../core/errors.ts';
import type { Environment } from '../../core/interfaces/environment.ts';
import type { Turn } from '../../core/text/transcript.ts';
import { calculator } from '../tools/calculator.ts';

const MAX_DIFFICULTY = 10;

const options = z.strictObject({
  calls: z
    .number()
    .min(0)
    .max(1)
    .default(1)
    .describe('The share of traces that call the calculator. The rest only state the answer'),
  question: z
    .string()
    .includes('{product}')
    .default('{product}=')
    .describe('The prompt, with {product} for the factors'),
});

/** Difficulty d has two factors of d + 2 digits. */
export const products: Environment<z.infer<typeof options>> = {
  name: 'products',
  summary: `Multiply two numbers, with a calculator at hand (difficulty 0 to ${MAX_DIFFICULTY})`,
  options,
  tools: [calculator.name],
  generate({ random, difficulty, options: { calls, question } }) {
    if (difficulty > MAX_DIFFICULTY)
      throw new InputError(`The difficulty of products goes from 0 to ${MAX_DIFFICULTY}, and not to ${difficulty}.`);
    const factor = (): bigint => BigInt(random.integer(10 ** (difficulty + 1), 10 ** (difficulty + 2) - 1));
    const [a, b] = [factor(), factor()];
    const [expression, answer] = [`${a}*${b}`, String(a * b)];
    const asking: Turn[] = [
      { role: 'assistant', content: '', calls: [{ name: calculator.name, arguments: { expression } }] },
      { role: 'tool', content: answer },
    ];
    return {
      prompt: question.replace('{product}', expression),
      answer,
      trace: [...(random.uniform() < calls ? asking : []), { role: 'assistant', content: `#### ${answer}` }],
    };
  },
};
