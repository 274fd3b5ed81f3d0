/** The curation steps that ask an endpoint. */
import { z } from 'zod';
import { endpointName, judgeOption } from '../../core/interfaces/endpoint.ts';
import type { Source } from '../../core/interfaces/method.ts';
import { LIMITS } from '../../core/recipe/limits.ts';

export const labelAudit = {
  name: 'label-audit',
  summary: 'Drop or repair gold answers that independent solutions and a judge contradict',
  source: {
    paper: 'Label-noise audit',
    basis: 'abstract',
    notes: 'The judge is asked only where the solutions agree on another answer, and is not told which is the label.',
  } satisfies Source,
  options: z.strictObject({
    teacher: endpointName.default('teacher').describe("The worker's endpoint that solves each problem"),
    judge: judgeOption,
    samples: z.int().positive().max(LIMITS.samples).default(4).describe('Solutions per problem'),
    agreement: z.number().min(0).lt(1).default(0.5).describe('More than this share must give one other answer'),
    action: z.enum(['drop', 'repair']).default('drop').describe('What becomes of a task whose label loses'),
    maxTokens: z
      .int()
      .positive()
      .max(LIMITS.tokens)
      .default(1024)
      .describe('The most tokens of a solution or a judgement'),
    temperature: z.number().min(0).max(LIMITS.temperature).default(0.7).describe('Of the solutions'),
  }),
} as const;

export const compositionRl = {
  name: 'composition-rl',
  summary: "Make problems harder by putting another problem's answer in place of one of their numbers",
  source: {
    paper: 'Composition-RL',
    basis: "authors' code",
    notes: 'Only integers link problems. Code makes the substitution, and the teacher at most chooses the number.',
  } satisfies Source,
  options: z.strictObject({
    depth: z.int().min(2).max(6).default(2).describe('Problems in a chain'),
    teacher: endpointName.optional().describe("The worker's endpoint that chooses the number (default: the smallest)"),
    solved: z
      .int()
      .positive()
      .max(LIMITS.samples)
      .optional()
      .describe('Chain only problems that the model solves in all of so many tries'),
    maxTokens: z
      .int()
      .positive()
      .max(LIMITS.tokens)
      .default(256)
      .describe("The most tokens of a try, or of the teacher's reply"),
  }),
} as const;

export const judgedSteps = [labelAudit, compositionRl];
