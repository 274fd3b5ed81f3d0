import { z } from 'zod';
import { defineMethod } from '../../core/interfaces/method.ts';

export const dapo = defineMethod({
  name: 'dapo',
  summary:
    'GRPO with clip-higher, dynamic-sampling and overlong-penalty. To set the options of one of those, list it ' +
    'too',
  source: {
    paper: 'DAPO',
    basis: 'a framework',
    notes: 'The paper takes several updates per step: add minibatches, without which clip-higher changes nothing.',
  },
  stages: ['rl'],
  options: z.strictObject({ overlongFilter: z.boolean().default(false).describe('Add overlong-filter') }),
  parts: ({ overlongFilter }) => [
    'clip-higher',
    'dynamic-sampling',
    'overlong-penalty',
    ...(overlongFilter ? ['overlong-filter'] : []),
  ],
  hooks: {},
});
