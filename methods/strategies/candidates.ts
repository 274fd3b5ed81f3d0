/**
 * What test-time strategies share: requesting responses from the model, and voting among them. A strategy is a
 * generator, which yields its requests so that the stage can batch them: see core/interfaces/strategy.ts.
 */
import { z } from 'zod';
import type { Reply } from '../../core/interfaces/endpoint.ts';
import type { BlindProblem, JudgeAsk, ScoreAsk, Working, WriteAsk, Written } from '../../core/interfaces/strategy.ts';
import { nameSchema } from '../../core/recipe/stage-spec.ts';

const MAX_SAMPLES = 4096;
const size = z.int().positive().max(MAX_SAMPLES);

export const commonOptions = {
  samples: z
    .union([size, z.array(size).min(1)])
    .default([4, 8, 16])
    .describe('Initial responses per problem. Each number gives one point on the curve of accuracy against tokens'),
  label: nameSchema.optional().describe('Its name in the results, where a strategy is listed twice'),
};

export function* write(requests: Omit<WriteAsk, 'kind'>[]): Working<Written[][]> {
  return (yield requests.map((request) => ({ kind: 'write', ...request }))) as Written[][];
}

export function* logprobs(requests: Omit<ScoreAsk, 'kind'>[]): Working<number[][]> {
  return (yield requests.map((request) => ({ kind: 'score', ...request }))) as number[][];
}

export function* judge(requests: Omit<JudgeAsk, 'kind'>[]): Working<Reply[]> {
  return (yield requests.map((request) => ({ kind: 'judge', ...request }))) as Reply[];
}

/** Every strategy starts from the same responses as majority vote, which makes comparisons with it less noisy. */
export function* firstResponses({ prompt }: BlindProblem, count: number): Working<Written[]> {
  return (yield* write([{ prompt, count, at: ['answer'] }]))[0]!;
}

/** The responses from which a final answer can be extracted. */
export const answering = <T extends Written>(problem: BlindProblem, responses: readonly T[]): T[] =>
  responses.filter((response) => problem.answerIn(response) !== undefined);

/** Groups responses by their final answer, in the order first seen. Those with no answer are dropped. */
export function byAnswer<T extends Written>(problem: BlindProblem, responses: readonly T[]): T[][] {
  const groups = new Map<string | undefined, T[]>();
  for (const response of answering(problem, responses)) {
    const answer = problem.answerIn(response);
    if (!groups.has(answer)) groups.set(answer, []);
    groups.get(answer)!.push(response);
  }
  return [...groups.values()];
}

/** All the items that tie for the highest value. */
export function highest<T>(items: readonly T[], value: (item: T) => number): T[] {
  const values = items.map(value);
  const most = Math.max(...values);
  return items.filter((_, i) => values[i] === most);
}

/** Majority vote: one response with the most common answer. A tie goes to the answer seen first. */
export const mostCommon = <T extends Written>(problem: BlindProblem, responses: readonly T[]): T | undefined =>
  highest(byAnswer(problem, responses), ({ length }) => length)[0]?.[0];
