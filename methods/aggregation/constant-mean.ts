import { defineMethod } from '../../core/interfaces/method.ts';
import { answerCount } from './sequence-sum.ts';

export const constantMean = defineMethod({
  name: 'constant-mean',
  summary: "Divide the summed loss by answers x maxTokens, so that no answer's length changes a token's weight",
  source: { paper: 'Dr. GRPO', basis: 'a framework' },
  replaces: ['aggregate'],
  hooks: {
    aggregate: async (term, { settings }) => ({ ...term, denominator: answerCount(term) * settings.maxTokens }),
  },
});
