import type { Message } from './task.ts';

/** The one owner of a model's text: tokens, loss masks and stop tokens come from here together. */
export interface ChatFormat {
  /** Token ids that end the model's turn. */
  readonly stopTokens: number[];
  /** The conversation, up to where the model starts to write. */
  promptTokens(prompt: readonly Message[]): number[];
  /** What the model should write after `promptTokens(prompt)` to give this response, through its end-of-turn token. */
  responseTokens(prompt: readonly Message[], response: string): number[];
  /** The text of a sampled response, less its stop token. A thinking block that the prompt opened is opened here too. */
  responseText(prompt: readonly Message[], tokens: readonly number[]): string;
  encode(text: string): number[];
  /** Keeps special tokens. */
  decode(tokens: readonly number[]): string;
}
