import { defineMethod, type Term } from '../../core/interfaces/method.ts';
import { tokenCount } from '../trajectories.ts';

export const overTokens = async (term: Term): Promise<Term> => ({
  ...term,
  denominator: Math.max(1, tokenCount(term.trajectories)),
});

export const tokenMean = defineMethod({
  name: 'token-mean',
  summary: "Average the loss over all of an update's tokens, so that long answers weigh more. The default",
  source: { paper: 'DAPO', basis: 'a framework' },
  replaces: ['aggregate'],
  hooks: { aggregate: overTokens },
});
