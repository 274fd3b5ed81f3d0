import { InputError } from '../errors.ts';
import type { ToolSchema } from '../interfaces/tool.ts';
import type { Message } from './task.ts';
import type { Turn } from './transcript.ts';

/** The chat template refuses one conversation, or would leave part of it out. It may render others well. */
export class ConversationError extends InputError {}

/** What a chat format must know of a dataset that is played as episodes. */
export interface ToolFormat {
  dataset: string;
  tools: ToolSchema[];
  /** Whether the prompt lists them. */
  described: boolean;
}

/** A run of tokens with one loss mask: a trained turn, or what stands before or between such turns. */
export interface Segment {
  tokens: number[];
  trained: boolean;
}

export interface TurnFormat {
  /** The dataset whose rules the episodes follow. */
  readonly dataset: string;
  /** How calls are written: `hermes`, `llama`, `qwen-xml`, `glm`, `harmony` or `plain`. */
  readonly dialect: string;
  /** A sampled turn. One with a call that cannot be read has no calls, and `malformed` tells the model why. */
  read(prompt: readonly Message[], tokens: readonly number[]): { turn: Turn; malformed?: string };
  /** What follows the token that ended a turn, up to where the model writes again. Their text gives no special token. */
  observationTokens(observations: readonly Turn[]): number[];
  /** A transcript as it follows `promptTokens(prompt)`, through the policy's last turn. */
  segments(prompt: readonly Message[], transcript: string): Segment[];
}

/** The one owner of a model's text: tokens, loss masks and stop tokens come from here together. */
export interface ChatFormat {
  /** Token ids that end the model's turn. */
  readonly stopTokens: number[];
  /** Present if the tasks are played as episodes. A response is then a transcript. */
  readonly turns?: TurnFormat;
  /** The conversation, up to where the model starts to write. */
  promptTokens(prompt: readonly Message[]): number[];
  /** What the model should write after `promptTokens(prompt)` to give this response, through its end-of-turn token. */
  responseTokens(prompt: readonly Message[], response: string): number[];
  /**
   * A conversation as sequences for SFT, in which each assistant turn at the ascending indices `trained` is trained once.
   * That takes one sequence, unless the template rewrites earlier turns, for instance to drop their reasoning.
   */
  trainingSequences(messages: readonly Message[], trained: readonly number[]): Segment[][];
  /** The text of a sampled response, less its stop token. A thinking block that the prompt opened is opened here too. */
  responseText(prompt: readonly Message[], tokens: readonly number[]): string;
  encode(text: string): number[];
  /** Keeps special tokens. */
  decode(tokens: readonly number[]): string;
}
