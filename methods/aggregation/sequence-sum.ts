import { defineMethod, type Term } from '../../core/interfaces/method.ts';

/** How many answers have a trained token. At least 1, since it is used as a denominator. */
export const answerCount = ({ trajectories }: Term): number =>
  Math.max(1, trajectories.filter(({ positions }) => positions.length > 0).length);

export const sequenceSum = defineMethod({
  name: 'sequence-sum',
  summary: "Sum the loss over each answer's tokens, and average over the answers",
  source: { paper: 'REINFORCE', basis: 'a framework' },
  replaces: ['aggregate'],
  hooks: { aggregate: async (term) => ({ ...term, denominator: answerCount(term) }) },
});
