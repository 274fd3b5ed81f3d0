import { z } from 'zod';
import { defineMethod } from '../../core/interfaces/method.ts';
import { LIMITS } from '../../core/recipe/limits.ts';
import { quantile, sum } from '../../core/statistics.ts';
import { boundedExp } from './ppo-clip.ts';

export const cppo = defineMethod({
  name: 'cppo',
  summary: 'In place of the clip, drop tokens that have moved too far: sooner early in an answer, and as drift adds up',
  source: {
    paper: 'CPPO, arXiv 2606.10968',
    basis: 'third party',
    notes: 'With one update per step it drops nothing: add minibatches. The paper only centres rewards, as rloo does.',
  },
  stages: ['rl'],
  needs: ['updates'],
  options: z.strictObject({
    limit: z
      .number()
      .positive()
      .max(LIMITS.coefficient)
      .default(0.15)
      .describe("How far a token's probability may move from the sampler's"),
    lastWeight: z
      .number()
      .min(0)
      .max(1)
      .default(0.8)
      .describe("What the last token's move counts for. The first's is 1"),
    budget: z
      .number()
      .min(0)
      .max(LIMITS.coefficient)
      .default(0.02)
      .describe('The drift per token that is free. It adapts, up to twice this'),
  }),
  replaces: ['loss'],
  conflicts: { 'truncated-is': 'cppo takes its ratios against the sampler already, so the gap would count twice' },
  hooks: {
    loss({ trajectory: { columns }, logprobs }, { options: { limit, lastWeight, budget } }) {
      const sampler = columns.sampler ?? columns.old ?? logprobs;
      const moves = logprobs.map((logprob, t) => Math.abs(Math.exp(logprob) - Math.exp(sampler[t]!)));
      const free = Math.min(Math.max(quantile(moves, 0.9), budget), 2 * budget);
      let saved = 0;
      const weights = moves.map((move, t) => {
        const [advantage, ratio] = [columns.advantage![t]!, boundedExp(logprobs[t]! - sampler[t]!)];
        const weight = lastWeight + ((1 - lastWeight) * (moves.length - 1 - t)) / Math.max(1, moves.length - 1);
        const isKept = advantage * (ratio - 1) <= 0 || weight * move <= limit + Math.min(0, saved);
        saved += weight * (free - move);
        return isKept ? advantage * ratio : 0;
      });
      return { value: -sum(weights), weights };
    },
  },
});
