import { z } from 'zod';
import { defineMethod } from '../../core/interfaces/method.ts';
import { LIMITS } from '../../core/recipe/limits.ts';
import { MOST_SAMPLERS } from '../../core/temporal/job.ts';
import { boundedExp, IGNORES_ADVANTAGE, withScaledAdvantage } from '../losses/ppo-clip.ts';

const COUNTED_TWICE = 'both weigh a token by how its sampler differs from the trainer';

export const asyncRollout = defineMethod({
  name: 'async-rollout',
  summary: 'Sample on other workers, a fixed number of steps ahead of training, and correct for it with decoupled PPO',
  source: {
    paper: 'AReaL, arXiv 2505.24298',
    basis: "authors' code",
    notes:
      'The lag is fixed, where the paper only bounds it, so that results do not depend on timing. Methods that ' +
      'select prompts see rewards with the same lag, so prompt-replay may pick one prompt lag + 1 times in a row.',
  },
  stages: ['rl'],
  options: z.strictObject({
    lag: z.int().min(0).max(16).default(1).describe('Step t trains on samples from the weights of step t - lag'),
    samplers: z
      .int()
      .min(0)
      .max(MOST_SAMPLERS)
      .optional()
      .describe('The most workers that sample (default: one for each decode batch that can be ahead)'),
    taskQueue: z.string().min(1).optional().describe("The task queue of the sampling workers (default: the stage's)"),
    cap: z
      .number()
      .positive()
      .max(LIMITS.coefficient)
      .default(5)
      .describe('A token whose trainer/sampler probability ratio is above this is not trained'),
  }),
  conflicts: { ...IGNORES_ADVANTAGE, 'truncated-is': COUNTED_TWICE, cppo: COUNTED_TWICE },
  ahead({ lag, samplers, taskQueue }, { samples, sampleBatch, ...settings }) {
    const prompts = settings.kind === 'rl' ? settings.prompts : 1;
    const batches = Math.ceil(prompts / Math.max(1, Math.floor(sampleBatch / samples)));
    return { lag, samplers: { count: samplers ?? batches * Math.max(1, lag), taskQueue } };
  },
  hooks: {
    loss(input, { step, options: { cap } }, next) {
      const { version, columns } = input.trajectory;
      const { sampler, old: proximal = input.logprobs } = columns;
      if (!sampler || version === step - 1) return next(input);
      // Decoupled PPO: the clip is taken against the weights at the start of this step (the proximal policy), and each
      // token is weighted by proximal / sampler.
      const weights = proximal.map((logprob, i) => boundedExp(logprob - sampler[i]!));
      return next(withScaledAdvantage(input, (i) => (weights[i]! > cap ? 0 : weights[i]!)));
    },
  },
});
