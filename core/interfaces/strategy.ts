/**
 * A strategy spends tokens on one problem and chooses one response. It is a generator: it yields what it wants of the
 * model, and the stage batches that across problems, keeps the replies and counts the tokens.
 */
import type { z } from 'zod';
import type { Coordinate, Random } from '../random.ts';
import type { Answer } from '../runs/result.ts';
import type { ChatFormat } from '../text/chat-format.ts';
import type { Message } from '../text/task.ts';
import type { Reply } from './endpoint.ts';
import type { Source } from './method.ts';

export type Written = Omit<Answer, 'verdict'>;

/** All that a strategy knows of a problem: not its gold answer, its row, its traces or any verdict. */
export interface BlindProblem {
  readonly prompt: readonly Message[];
  readonly chat: ChatFormat;
  /** The longest prompt that leaves room for a whole answer. */
  readonly room: number;
  random(...coordinates: Coordinate[]): Random;
  /** What a response answers, in a form that equal answers share. It is read without the gold answer. */
  answerIn(response: Written): string | undefined;
  /** Counts a check, so that the user hears of those that gave no verdict. */
  noteCheck(gaveVerdict: boolean): void;
}

/** The same prompt at the same coordinates gives the same responses, whichever strategy asks. */
export interface WriteAsk {
  kind: 'write';
  prompt: readonly Message[];
  count: number;
  at: Coordinate[];
  /** Default: the stage's. */
  maxTokens?: number;
}

/** For the logprob of each target as the next token. A prefix that the model cannot hold gets none. */
export interface ScoreAsk {
  kind: 'score';
  prefix: number[];
  targets: number[];
}

export interface JudgeAsk {
  kind: 'judge';
  endpoint: string;
  messages: Message[];
  maxTokens: number;
  temperature: number;
  seed: number;
}

export type Asked = WriteAsk | ScoreAsk | JudgeAsk;
/** For each kind in turn. */
export type Given = Written[] | number[] | Reply;
export type Working<Result> = Generator<Asked[], Result, Given[]>;

// biome-ignore lint/suspicious/noExplicitAny: a list of strategies holds many types of options
export interface Strategy<Options = any> {
  name: string;
  summary: string;
  source: Source;
  options: z.ZodType<Options>;
  /** `samples` is the strategy's size. Undefined if no response gave an answer. */
  solve(problem: BlindProblem, samples: number, options: Options): Working<Written | undefined>;
}

/** Only infers the type of the options. */
export const defineStrategy = <Options>(strategy: Strategy<Options>): Strategy<Options> => strategy;
