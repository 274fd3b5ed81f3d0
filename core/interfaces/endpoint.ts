/** Endpoints are models that a worker offers by name, as teachers and judges: remote servers or local models. */
import { z } from 'zod';
import type { Message } from '../text/task.ts';

export const endpointName = z
  .string()
  .regex(/^[A-Za-z0-9][\w-]{0,63}$/, "give the name of one of the worker's endpoints, not an address");

/** The `judge` option of a verifier, method or strategy that asks a judge. */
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

/** A request to an endpoint. Within a run, equal requests are sent once and share the reply. */
export interface Question {
  messages: Message[];
  maxTokens: number;
  /** Default: 0. */
  temperature?: number;
  /** Tells repeats of a question apart. */
  seed?: number;
  /** Asks for the logprobs of this many likeliest first tokens, at most 20. */
  topLogprobs?: number;
}

export interface Reply {
  /** If the server returned reasoning in a separate field, it comes first here, in a thinking block. */
  text: string;
  /** It was truncated at `maxTokens`. */
  cutOff: boolean;
  /** Tokens of the question and the reply together. */
  tokens: number;
  /** The likeliest candidates for the reply's first token that is not whitespace. */
  top?: { token: string; logprob: number }[];
  /** Why the model would not take this question, as when it is too long. The text is then empty. */
  refused?: string;
}

/**
 * Sends a question. It limits concurrency and retries by itself, so callers can ask many at once. Any error that it
 * throws should end the attempt.
 */
export type Ask = (endpoint: string, question: Question) => Promise<Reply>;

export const refusal = (refused: string): Reply => ({ text: '', cutOff: false, tokens: 0, refused });
