/** Models that a worker offers by name, as teachers and judges. */
import { z } from 'zod';
import type { Message } from '../text/task.ts';

export const endpointName = z
  .string()
  .regex(/^[A-Za-z0-9][\w-]{0,63}$/, "give the name of one of the worker's endpoints, not an address");

/** The option of whatever asks a judge. */
export const judgeOption = endpointName.default('judge').describe("The worker's endpoint that judges");

export const endpointTeacher = z.strictObject({ endpoint: endpointName });

export const isEndpoint = (teacher: unknown): teacher is z.infer<typeof endpointTeacher> =>
  typeof teacher === 'object' && teacher !== null && 'endpoint' in teacher;

export const questionSchema = z.strictObject({
  messages: z.array(z.object({ role: z.string(), content: z.string() })).min(1),
  maxTokens: z.int().positive(),
  temperature: z.number().min(0).optional(),
  seed: z.int().optional(),
  topLogprobs: z.int().min(1).max(20).optional(),
});

/** Equal questions get one reply in a run, which is paid for once. */
export interface Question {
  messages: Message[];
  maxTokens: number;
  /** Default: 0. */
  temperature?: number;
  /** Tells repeats of a question apart. */
  seed?: number;
  /** Asks for so many of the likeliest first tokens, at most 20. */
  topLogprobs?: number;
}

export interface Reply {
  /** Reasoning that the server sent apart stands first, in a thinking block. */
  text: string;
  /** It reached `maxTokens`. */
  cutOff: boolean;
  /** Of the question and the reply together. */
  tokens: number;
  /** What might have stood in place of the first token that is not blank. */
  top?: { token: string; logprob: number }[];
  /** Why the model would not take this question, as when it is too long. The text is then empty. */
  refused?: string;
}

/** It waits its turn and retries by itself, so ask many at once. It throws only what should end the attempt. */
export type Ask = (endpoint: string, question: Question) => Promise<Reply>;

export const refusal = (refused: string): Reply => ({ text: '', cutOff: false, tokens: 0, refused });
