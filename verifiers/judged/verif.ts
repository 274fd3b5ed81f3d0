import { z } from 'zod';
import { endWith, judgeMessages, promptText, readChoice } from '../../core/interfaces/judging.ts';
import { mean } from '../../core/statistics.ts';
import { errorVerdict } from '../grade.ts';
import { instructions } from '../instructions/instructions.ts';
import { judgedVerifier, listIn, replyLength } from './judged-verifier.ts';

const CHOICES = ['yes', 'no'] as const;
const LISTED = 'Does the response meet every one of the constraints?';
const UNLISTED =
  'Does the response do what the task asks, in content, style and tone? Leave counts, keywords and layout aside.';

export const verif = judgedVerifier({
  name: 'verif',
  summary: "Code checks the row's IFEval instructions, and a judge its constraints of content and style",
  source: {
    paper: 'VerIF',
    basis: 'abstract',
    notes:
      'The reward is the mean of two scores: the share of hard constraints met, and 1 or 0 for all soft ones together.',
  },
  options: z.strictObject({
    column: z.string().default('soft_constraints').describe('Lists the soft constraints. Without it, the prompt does'),
    mode: z
      .enum(['strict', 'loose'])
      .default('strict')
      .describe('How strictly the rules are checked, as in the verifier `instructions`'),
    maxTokens: replyLength,
  }),
  async verify(input) {
    const { row, prompt, response, options, judge } = input;
    const constraints = z.array(z.string()).safeParse(listIn(row[options.column])).data;
    if (!constraints) return errorVerdict(`the row's ${options.column} must be a list of texts`);
    const hasHard = listIn(row.instruction_id_list).length > 0;
    const hard = hasHard
      ? await instructions.verify({ ...input, options: { mode: options.mode, partial: true } })
      : undefined;
    if (hard?.verdict === 'error') return hard;

    const listed = constraints.map((constraint) => `- ${constraint}`).join('\n') || undefined;
    const request = `${listed ? LISTED : UNLISTED} ${endWith(CHOICES)}`;
    const messages = judgeMessages({ task: promptText(prompt), response, constraints: listed }, request);
    const soft = Number(readChoice(await judge({ messages, maxTokens: options.maxTokens }), CHOICES) === 'yes');
    const parts = { ...(hard && { hard: hard.reward }), soft };
    const reward = mean(Object.values(parts));
    if (reward === 1) return { verdict: 'correct', reward, parts };
    const reason = [hard?.reason, !soft && 'the judge finds a soft constraint unmet'].filter(Boolean).join('; ');
    return { verdict: 'wrong', reward, parts, reason };
  },
});
