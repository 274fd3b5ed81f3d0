import { defineMethod } from '../../core/interfaces/method.ts';
import { answerCount } from './sequence-sum.ts';

export const sequenceMean = defineMethod({
  name: 'sequence-mean',
  summary: 'Average the loss within each answer and then over the answers, so that every answer weighs the same',
  source: { paper: 'DeepSeekMath', basis: 'a framework' },
  replaces: ['aggregate'],
  hooks: {
    aggregate: async (term) => ({
      ...term,
      denominator: answerCount(term),
      trajectories: term.trajectories.map((trajectory) => ({
        ...trajectory,
        weight: (trajectory.weight ?? 1) / Math.max(1, trajectory.positions.length),
      })),
    }),
  },
});
