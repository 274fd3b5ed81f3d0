import { z } from 'zod';
import { defineMethod } from '../../core/interfaces/method.ts';
import type { Trajectory } from '../../core/interfaces/trajectory.ts';
import { LIMITS } from '../../core/recipe/limits.ts';
import type { ChatFormat } from '../../core/text/chat-format.ts';
import { trajectoriesOf, withSampling } from '../trajectories.ts';

const SPECIAL_TOKEN = /^<[^<>\s]+>$/;
const DEFAULT_TOP = 20;

/** The positions where an answer may be cut to start a branch, highest entropy first. */
function branchPoints({ tokens, positions, columns }: Trajectory, chat: ChatFormat, minCharacters: number): number[] {
  const isWord = (token: number): boolean => {
    const text = chat.decode([token]).trim();
    return !chat.stopTokens.includes(token) && !SPECIAL_TOKEN.test(text) && [...text].length >= minCharacters;
  };
  return [...positions.keys()]
    .filter((i) => i > 0 && isWord(tokens[positions[i]!]!))
    .sort((a, b) => columns.entropy![b]! - columns.entropy![a]!)
    .map((i) => positions[i]!);
}

export const cure = defineMethod({
  name: 'cure',
  summary: 'Cut each answer before an uncertain token and sample other endings, which join its group',
  source: {
    paper: 'CURE',
    basis: "authors' code",
    notes:
      "The stage's samples are split between first answers and branches. An answer with no token to branch at is " +
      'sampled again whole. The paper uses it with dapo, and follows it with a stage of dapo alone.',
  },
  stages: ['rl'],
  needs: ['groups'],
  replaces: ['rollout'],
  options: z.strictObject({
    branches: z
      .int()
      .min(1)
      .max(LIMITS.samples)
      .optional()
      .describe('Branches for each first answer (default: 3 if samples is a multiple of 4, else samples - 1)'),
    top: z
      .int()
      .min(1)
      .max(LIMITS.tokens)
      .optional()
      .describe(
        'The cut is drawn from this many highest-entropy tokens (default: 20, or a fifth of maxTokens if less)',
      ),
    minCharacters: z
      .int()
      .min(0)
      .max(LIMITS.tokens)
      .optional()
      .describe(
        'Cut only before tokens with at least this many characters (default: 2, or 1 if the answer has no such ' +
          'token)',
      ),
  }),
  refuses: ({ branches }, { samples }) =>
    branches === undefined || samples % (branches + 1) === 0
      ? undefined
      : `an answer and its branches make ${branches + 1}, so the stage's samples must be a multiple of that. Change samples or branches.`,
  hooks: {
    async rollout(tasks, { options, settings, chat, random, sample, verify }) {
      const { branches = settings.samples % 4 === 0 ? 3 : settings.samples - 1 } = options;
      const { minCharacters, top = Math.min(DEFAULT_TOP, Math.ceil(settings.maxTokens / 5)) } = options;
      const firsts = await sample(
        tasks.map((task) =>
          withSampling(task, { samples: Math.ceil((task.sampling?.samples ?? settings.samples) / (branches + 1)) }),
        ),
      );
      const cuts = tasks.flatMap((task, i) =>
        firsts[i]!.trajectories.map((first, answerIndex) => {
          const words = branchPoints(first, chat(task), minCharacters ?? 2);
          const candidates = (words.length > 0 ? words : branchPoints(first, chat(task), minCharacters ?? 1)).slice(
            0,
            top,
          );
          if (candidates.length === 0) return withSampling(task, { samples: branches });
          const prefix = first.tokens.slice(
            first.promptLength,
            random('cure', task.id, i, answerIndex).pick(candidates),
          );
          return withSampling(task, { samples: branches, prefix });
        }),
      );
      const endings = await sample(cuts);
      return verify(
        firsts.map((group) => ({
          ...group,
          trajectories: [...group.trajectories, ...trajectoriesOf(endings.splice(0, group.trajectories.length))],
        })),
      );
    },
  },
});
