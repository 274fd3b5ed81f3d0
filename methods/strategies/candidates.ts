/** Getting responses, and choosing among them. */
import { z } from 'zod';
import type { Reply } from '../../core/interfaces/endpoint.ts';
import type { BlindProblem, JudgeAsk, ScoreAsk, Working, WriteAsk, Written } from '../../core/interfaces/strategy.ts';
import { nameSchema } from '../../core/recipe/stage-spec.ts';

const size = z.int().positive().max(4096);

export const commonOptions = {
  samples: z
    .union([size, z.array(size).min(1)])
    .default([4, 8, 16])
    .describe('First answers per problem. Each number is a point of the curve'),
  label: nameSchema.optional().describe('Its name in the results, where a strategy is listed twice'),
};

export function* write(asks: Omit<WriteAsk, 'kind'>[]): Working<Written[][]> {
  return (yield asks.map((ask) => ({ kind: 'write', ...ask }))) as Written[][];
}

export function* logprobs(asks: Omit<ScoreAsk, 'kind'>[]): Working<number[][]> {
  return (yield asks.map((ask) => ({ kind: 'score', ...ask }))) as number[][];
}

export function* judge(asks: Omit<JudgeAsk, 'kind'>[]): Working<Reply[]> {
  return (yield asks.map((ask) => ({ kind: 'judge', ...ask }))) as Reply[];
}

/** Every strategy begins with the same responses as majority vote, which makes their difference less noisy. */
export function* firstResponses({ prompt }: BlindProblem, count: number): Working<Written[]> {
  return (yield* write([{ prompt, count, at: ['answer'] }]))[0]!;
}

export const answering = <T extends Written>(problem: BlindProblem, responses: readonly T[]): T[] =>
  responses.filter((own) => problem.answerIn(own) !== undefined);

/** Those that give an answer, grouped by it, in the order first seen. */
export function byAnswer<T extends Written>(problem: BlindProblem, responses: readonly T[]): T[][] {
  const groups = new Map<string | undefined, T[]>();
  for (const own of answering(problem, responses)) {
    const answer = problem.answerIn(own);
    if (!groups.has(answer)) groups.set(answer, []);
    groups.get(answer)!.push(own);
  }
  return [...groups.values()];
}

/** All that share the highest value. */
export function highest<T>(items: readonly T[], value: (item: T) => number): T[] {
  const values = items.map(value);
  const most = Math.max(...values);
  return items.filter((_, i) => values[i] === most);
}

/** A tie goes to the answer seen first. */
export const mostCommon = <T extends Written>(problem: BlindProblem, responses: readonly T[]): T | undefined =>
  highest(byAnswer(problem, responses), ({ length }) => length)[0]?.[0];
