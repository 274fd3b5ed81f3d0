import { z } from 'zod';
import { defineMethod } from '../../core/interfaces/method.ts';
import { LIMITS } from '../../core/recipe/limits.ts';
import { quantile, sum } from '../../core/statistics.ts';
import { boundedExp } from './ppo-clip.ts';

const ALLOWANCE_QUANTILE = 0.9;

export const cppo = defineMethod({
  name: 'cppo',
  summary:
    'Instead of clipping, mask tokens whose probability has moved too far. The limit is tighter early in an ' +
    'answer, and after earlier tokens have drifted',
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
      .describe(
        "The weight of the last token's change in probability. Weights fall linearly from 1 at the first token",
      ),
    budget: z
      .number()
      .min(0)
      .max(LIMITS.coefficient)
      .default(0.02)
      .describe(
        'The change in probability per token that does not tighten the limit for later tokens. It adapts to each ' +
          'answer, up to twice this',
      ),
  }),
  replaces: ['loss'],
  conflicts: { 'truncated-is': 'cppo takes its ratios against the sampler already, so the gap would count twice' },
  hooks: {
    loss({ trajectory: { columns }, logprobs }, { options: { limit, lastWeight, budget } }) {
      const sampler = columns.sampler ?? columns.old ?? logprobs;
      const changes = logprobs.map((logprob, t) => Math.abs(Math.exp(logprob) - Math.exp(sampler[t]!)));
      // The allowance per token follows the answer's larger changes, between budget and 2 x budget.
      const allowance = Math.min(Math.max(quantile(changes, ALLOWANCE_QUANTILE), budget), 2 * budget);
      // The earlier tokens' unused allowance. When it is negative, it tightens the limit.
      let unused = 0;
      const weights = changes.map((change, t) => {
        const [advantage, ratio] = [columns.advantage![t]!, boundedExp(logprobs[t]! - sampler[t]!)];
        const weight = lastWeight + ((1 - lastWeight) * (changes.length - 1 - t)) / Math.max(1, changes.length - 1);
        const isKept = advantage * (ratio - 1) <= 0 || weight * change <= limit + Math.min(0, unused);
        unused += weight * (allowance - change);
        return isKept ? advantage * ratio : 0;
      });
      return { value: -sum(weights), weights };
    },
  },
});
