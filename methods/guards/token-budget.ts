import { z } from 'zod';
import { defineMethod } from '../../core/interfaces/method.ts';
import { LIMITS } from '../../core/recipe/limits.ts';

export const tokenBudget = defineMethod({
  name: 'token-budget',
  summary: 'End the stage once it has sampled this many tokens, to compare methods at equal cost',
  source: { paper: 'none', basis: 'ours' },
  stages: ['rl'],
  options: z.strictObject({
    tokens: z
      .int()
      .positive()
      .max(LIMITS.totalTokens)
      .default(1_000_000)
      .describe('The budget of sampled tokens. The stage needs enough steps to reach it'),
  }),
  state: () => ({ spent: 0 }),
  hooks: {
    async control(metrics, { options, state }, next) {
      state.spent += metrics.sampledTokens ?? 0;
      const decision = await next(metrics);
      return state.spent < options.tokens ? decision : { ...decision, stop: `${state.spent} tokens were sampled` };
    },
  },
});
