/**
 * The most that a recipe may ask for. Each limit is far above real use, and is there so that a typo such as
 * `samples: 1e9` is refused at once instead of exhausting a worker. docs/recipes.md lists them.
 */
import { z } from 'zod';

export const LIMITS = {
  /** Tokens of one prompt or answer. */
  tokens: 10_000_000,
  /** Budgets and capacities that span a stage, in tokens or a database's instructions. */
  totalTokens: 1_000_000_000_000_000,
  /** Answers to one prompt. */
  samples: 65_536,
  /** Prompts or sequences in one step or batch. */
  batch: 1_000_000,
  /** Problems of one dataset. */
  problems: 100_000_000,
  /** Problems that an environment generates. A stage holds them all in memory. */
  generated: 10_000_000,
  /** Answers that one model gives to one dataset when it is scored. */
  scoredAnswers: 100_000_000,
  steps: 10_000_000,
  /** Rounds, turns, retries and other loops within one step. */
  repeats: 1000,
  /** Errors or killed attempts that a stage may survive. */
  failures: 1_000_000,
  /** Characters of one text. V8's strings end at about twice this. */
  characters: 250_000_000,
  /** Likeliest tokens that are kept for each position. */
  topK: 10_000,
  difficulty: 1000,
  temperature: 100,
  /** Coefficients, factors and rewards, in absolute value. */
  coefficient: 1_000_000,
  /** Adam moves each weight by about the rate, and few weights are as large as 1. */
  learningRate: 1,
  weightDecay: 100,
  /** Node's timers overflow at about twice this. */
  seconds: 1_000_000,
  hours: 100_000,
  layers: 1000,
  /** A new model's width, feed-forward width and heads. */
  width: 131_072,
  rank: 8192,
  /** Weights of a new model. */
  newWeights: 2_000_000_000,
} as const;

export const formatLimit = (limit: number): string => limit.toLocaleString('en-US');

/** A positive whole number, up to a limit. */
export const countUpTo = (limit: number): z.ZodInt => z.int().positive().max(limit);
