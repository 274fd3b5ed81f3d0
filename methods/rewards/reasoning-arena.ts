import { z } from 'zod';
import { judgeOption } from '../../core/interfaces/endpoint.ts';
import { endWith, judgeMessages, orUnreadable, promptText, readChoice } from '../../core/interfaces/judging.ts';
import { type CollectContext, defineMethod } from '../../core/interfaces/method.ts';
import type { Group, Trajectory } from '../../core/interfaces/trajectory.ts';
import { LIMITS } from '../../core/recipe/limits.ts';
import { sum } from '../../core/statistics.ts';
import { isForfeit } from '../trajectories.ts';
import { centred, type Match, winChances } from './bradley-terry.ts';

const CHOICES = ['A', 'B', 'tie'] as const;
const SCORES = { A: 1, B: 0, tie: 0.5 };
const REQUEST = `Which response reasons better: more soundly, and with less that is needless? Length and order are no merit. ${endWith(CHOICES)}`;

const options = z.strictObject({
  judge: judgeOption,
  anchors: z
    .int()
    .positive()
    .max(LIMITS.samples)
    .default(3)
    .describe('How many of the already ranked answers each answer is compared with'),
  weight: z
    .number()
    .positive()
    .max(LIMITS.coefficient)
    .default(1)
    .describe('Scales the change that the ranking makes to the rewards'),
  maxTokens: z
    .int()
    .positive()
    .max(LIMITS.tokens)
    .default(512)
    .describe("The most tokens of one of the judge's replies"),
});
type Context = CollectContext & { options: z.infer<typeof options> };

/** Picks a new answer's opponents: the best and the worst so far, and others evenly spaced between them. */
function anchorsAmong(chances: readonly number[], count: number): number[] {
  const ranked = [...chances.keys()].sort((a, b) => chances[b]! - chances[a]!);
  if (ranked.length <= count) return ranked;
  return Array.from({ length: count }, (_, i) => ranked[Math.round((i * (ranked.length - 1)) / (count - 1 || 1))]!);
}

/** Adds the answers one at a time, and has the judge compare each with its anchors. */
async function tournament({ task }: Group, texts: string[], { judge, random, options }: Context) {
  const matches: Match[] = [];
  const unreadable: string[] = [];
  async function play(pair: number[]): Promise<Match | string> {
    // Judges are biased by position, so the order of the two answers is random.
    const [first, second] = random('arena', task.id, ...pair).shuffled(pair) as [number, number];
    const blocks = { problem: promptText(task.prompt), 'response-A': texts[first], 'response-B': texts[second] };
    const reply = await judge(options.judge, {
      messages: judgeMessages(blocks, REQUEST),
      maxTokens: options.maxTokens,
    });
    const choice = orUnreadable(() => readChoice(reply, CHOICES));
    return choice instanceof Error ? choice.message : { first, second, score: SCORES[choice] };
  }
  for (let entrant = 1; entrant < texts.length; entrant++) {
    const anchors = anchorsAmong(winChances(entrant, matches), options.anchors);
    for (const result of await Promise.all(anchors.map((anchor) => play([entrant, anchor])))) {
      if (typeof result === 'string') unreadable.push(result);
      else matches.push(result);
    }
  }
  return { matches, unreadable };
}

/** If a group's rewards are all equal, moves each by the answer's chance of winning minus the group's mean chance. */
async function ranked(group: Group, context: Context): Promise<{ group: Group; played: number; unreadable: number }> {
  const scored = group.trajectories.filter(({ reward }) => reward !== undefined);
  const graded = scored.filter((trajectory) => !isForfeit(trajectory));
  const texts = [...new Set(graded.map(({ text }) => text))];
  const isTied = new Set(scored.map(({ verdict }) => verdict?.reward)).size === 1;
  if (group.discarded || !isTied || texts.length < 2) return { group, played: 0, unreadable: 0 };

  const { matches, unreadable } = await tournament(group, texts, context);
  const chances = winChances(texts.length, matches);
  const hasPlayed = new Set(matches.flatMap(({ first, second }) => [texts[first], texts[second]]));
  const placed = graded.filter(({ text }) => hasPlayed.has(text));
  const gaps = centred(placed.map(({ text }) => chances[texts.indexOf(text)]!));
  const trajectories = group.trajectories.map((trajectory): Trajectory => {
    // A truncated answer is not shown to the judge, and gets the lowest-ranked answer's change in reward.
    if (isForfeit(trajectory))
      return { ...trajectory, reward: trajectory.reward! + context.options.weight * Math.min(0, ...gaps) };
    if (!graded.includes(trajectory)) return trajectory;
    if (!placed.includes(trajectory))
      return {
        ...trajectory,
        reward: undefined,
        verdict: { verdict: 'error', reward: 0, reason: unreadable[0], judged: true },
      };
    const reward = trajectory.reward! + context.options.weight * gaps[placed.indexOf(trajectory)]!;
    return { ...trajectory, reward, verdict: { ...trajectory.verdict!, judged: true } };
  });
  return { group: { ...group, trajectories }, played: matches.length, unreadable: unreadable.length };
}

export const reasoningArena = defineMethod({
  name: 'reasoning-arena',
  summary: 'Where all answers of a group score the same, have a judge compare them in pairs, and reward the stronger',
  source: {
    paper: 'Reasoning Arena',
    basis: 'abstract',
    notes:
      "An answer's opponents (anchors) are the best and the worst answer so far, and others evenly spaced between " +
      "them. Its reward changes by its Bradley-Terry chance of winning, minus the group's mean chance. If none of " +
      "the judge's replies about an answer can be parsed, it gets an error verdict.",
  },
  stages: ['rl'],
  needs: ['groups', 'judge'],
  surrounds: ['reward'],
  conflicts: {
    'dynamic-sampling': 'it discards the zero-variance groups that the arena would rank',
    'rl-zvp': 'both give zero-variance groups their advantages',
    'noise-correction': 'the correction is for rewards of 0 and 1',
    nsr: 'nsr takes a reward below 1 for a partly wrong answer, so it would penalise correct ones',
  },
  options,
  hooks: {
    async reward(groups, context, next) {
      const results = await Promise.all((await next(groups)).map((group) => ranked(group, context)));
      context.measure('arenaMatches', sum(results.map(({ played }) => played)));
      context.measure('arenaUnreadable', sum(results.map(({ unreadable }) => unreadable)));
      return results.map(({ group }) => group);
    },
  },
});
