/** How a model is asked whether a solution is right. Training and test time share it, so that they ask alike. */
import { z } from 'zod';
import { InputError } from '../../core/errors.ts';
import { LIMITS } from '../../core/recipe/limits.ts';
import type { ChatFormat } from '../../core/text/chat-format.ts';
import { finalAnswer } from '../../core/text/extract.ts';
import type { Message } from '../../core/text/task.ts';
import { splitThinking } from '../../core/text/thinking.ts';

const SHOWN = 'Problem:\n{problem}\n\nProposed solution:\n{solution}\n\n';
const WORD = /[\p{L}\p{N}]+/gu;
/** "No errors found" opens with no verdict. */
const OPENS_WITH_PHRASE = /^[^\p{L}\p{N}]*[\p{L}\p{N}]+ +[\p{L}\p{N}]/u;

export const templateWith = (...slots: string[]): z.ZodString =>
  slots.reduce((schema, slot) => schema.includes(`{${slot}}`), z.string());

const word = z.string().regex(/^[\p{L}\p{N}]+$/u, 'use one word');

const wording = (question: string) => ({
  template: templateWith('problem', 'solution')
    .default(SHOWN + question)
    .describe("Takes the place of the user's message"),
  yes: word.default('Yes').describe('The verdict on a correct solution, as the template asks for it'),
  no: word.default('No').describe('The verdict on a wrong one'),
});

/** The verdict is the reply's first token. */
export const instantCheck = wording('Is its final answer correct? Reply Yes or No.');

/** The model reasons, and then gives its verdict. */
export const writtenCheck = {
  ...wording('Check it step by step. End with \\boxed{Yes} if its final answer is correct, or else \\boxed{No}.'),
  maxTokens: z.int().positive().max(LIMITS.tokens).optional().describe("New tokens per check (default: the stage's)"),
};

/** The score is read from the logprob of a spare token, just after the answer's end. */
export const lastTokenCheck = {
  token: z.string().min(1).default('\u0000').describe('The text of one token that the model has no other use for'),
  beta: z
    .number()
    .positive()
    .max(LIMITS.coefficient)
    .default(0.1)
    .describe('The score that one nat of its logprob is worth'),
  baseline: z
    .number()
    .min(-LIMITS.coefficient)
    .negative()
    .default(-23)
    .describe('The logprob that means a score of zero'),
};

export interface Wording {
  template: string;
  yes: string;
  no: string;
}

export const wordingProblem = ({ yes, no }: Wording): string | undefined =>
  yes.toLowerCase() === no.toLowerCase() ? `yes and no are both "${yes}". Change one.` : undefined;

/** The last user message becomes the template, where `{problem}` is what it said. One pass, so that a value is never read for slots. */
export function reworded(prompt: readonly Message[], template: string, slots: Record<string, string>): Message[] {
  const last = prompt.findLastIndex(({ role }) => role === 'user');
  const values = new Map(Object.entries({ problem: prompt[last]?.content ?? '', ...slots }));
  const content = template.replace(/\{(\w+)\}/g, (whole, slot) => values.get(slot) ?? whole);
  return last < 0 ? [...prompt, { role: 'user', content }] : prompt.with(last, { ...prompt[last]!, content });
}

/** A checker sees the reply without its thinking, as a verifier does. */
export const checkPrompt = (prompt: readonly Message[], response: string, { template }: Wording): Message[] =>
  reworded(prompt, template, { solution: splitThinking(response).reply });

/** The marked answer, or else the last word, or a first that stands apart. A cut-off reply must be the verdict alone. */
export function readVerdict(response: string, cutOff: boolean, { yes, no }: Wording): boolean | undefined {
  const { reply } = splitThinking(response);
  const marked = finalAnswer(reply)?.replace(/\\[a-z]+/g, '');
  const words = (marked ?? reply).toLowerCase().match(WORD) ?? [];
  if ((cutOff || marked !== undefined) && words.length !== 1) return undefined;
  const first = OPENS_WITH_PHRASE.test(reply) ? undefined : words[0];
  const said = [words.at(-1), first].find((own) => own === yes.toLowerCase() || own === no.toLowerCase());
  return said === undefined ? undefined : said === yes.toLowerCase();
}

/** The prompt with whatever both verdicts begin with, such as a closed thinking block, and the token at which they part. */
export function verdictTokens(
  chat: ChatFormat,
  prompt: readonly Message[],
  wording: Wording,
): { prefix: number[]; yes: number; no: number } {
  const [yes, no] = [chat.responseTokens(prompt, wording.yes), chat.responseTokens(prompt, wording.no)];
  const parting = yes.findIndex((token, i) => token !== no[i]);
  if (parting < 0) throw new InputError(`"${wording.yes}" and "${wording.no}" are the same tokens. Change one.`);
  return { prefix: [...chat.promptTokens(prompt), ...yes.slice(0, parting)], yes: yes[parting]!, no: no[parting]! };
}

export function spareToken(chat: ChatFormat, text: string): number {
  const tokens = chat.encode(text);
  if (tokens.length === 1) return tokens[0]!;
  throw new InputError(
    `The token ${JSON.stringify(text)} is ${tokens.length} tokens for this model. Set the option token to one that it never writes, such as a reserved special token.`,
  );
}

export const selfScore = (logprob: number, { beta, baseline }: { beta: number; baseline: number }): number =>
  beta * (logprob - baseline);

export const clampedScore = (score: number): number => Math.min(1, Math.max(0, score));
