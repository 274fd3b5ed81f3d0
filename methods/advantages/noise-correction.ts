import { z } from 'zod';
import { defineMethod } from '../../core/interfaces/method.ts';
import { withAdvantages } from '../trajectories.ts';

const STANDARDISES = 'the correction shifts and scales the rewards, and standardising them cancels it exactly';
const CENTRES = 'centring the rewards reduces the correction to a constant factor';
const rate = z.number().min(0).lt(1);

export const noiseCorrection = defineMethod({
  name: 'noise-correction',
  summary: "Undo a verifier's known error rates, and use the corrected reward as the advantage",
  source: {
    paper: 'RL with verifiable yet noisy rewards, arXiv 2510.00915',
    basis: 'paper',
    notes: 'The rates are fixed: no second verifier estimates them during the run.',
  },
  stages: ['rl'],
  options: z
    .strictObject({
      correction: z
        .enum(['forward', 'backward'])
        .default('forward')
        .describe("backward is unbiased. forward keeps the gradient's direction, and needs only falseNegatives"),
      falsePositives: rate.default(0.1).describe('The share of wrong answers that the verifier accepts'),
      falseNegatives: rate.default(0.2).describe('The share of correct answers that it rejects'),
    })
    .refine(
      ({ falsePositives, falseNegatives }) => falsePositives + falseNegatives < 1,
      'falsePositives and falseNegatives must add up to less than 1',
    ),
  replaces: ['advantage'],
  conflicts: {
    ...Object.fromEntries(['grpo', 'reinforce++', 'pass-k', 'bv-blend'].map((name) => [name, STANDARDISES])),
    'dr-grpo': CENTRES,
    rloo: CENTRES,
  },
  hooks: {
    async advantage(groups, { options: { correction, falsePositives, falseNegatives } }) {
      const forward = (reward: number): number => reward - 1 + falseNegatives;
      const backward = (reward: number): number => (reward - falsePositives) / (1 - falsePositives - falseNegatives);
      return withAdvantages(groups, () => (correction === 'forward' ? forward : backward));
    },
  },
});
