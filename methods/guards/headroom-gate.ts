import { z } from 'zod';
import { defineMethod } from '../../core/interfaces/method.ts';
import type { Group } from '../../core/interfaces/trajectory.ts';
import { LIMITS } from '../../core/recipe/limits.ts';
import { mean, pairedInterval } from '../../core/statistics.ts';
import { isGraded } from '../trajectories.ts';
import { isSolution } from './probes.ts';

const hasGradedAnswer = ({ trajectories }: Group): boolean => trajectories.some(isGraded);
const solved = ({ trajectories }: Group): number => Number(trajectories.some(isSolution));
/** A share, in percentage points. */
const points = (share: number): string => (100 * share).toFixed(1);

export const headroomGate = defineMethod({
  name: 'headroom-gate',
  summary: 'Skip an rl stage unless sampling solves problems that greedy decoding does not, which is what RL can gain',
  source: {
    paper: 'A study of when GRPO helps small web agents',
    basis: 'abstract',
    notes:
      'The test is ours: on training problems, the 95% paired interval of pass@k minus the greedy score must lie ' +
      'above the margin. That needs at least six problems on which the two differ.',
  },
  stages: ['rl'],
  options: z.strictObject({
    limit: z.int().min(6).max(LIMITS.problems).default(128).describe('At most this many training problems'),
    samples: z
      .int()
      .positive()
      .max(LIMITS.samples)
      .optional()
      .describe("The k of pass@k (default: the stage's samples)"),
    margin: z.number().min(0).max(1).default(0).describe('How far pass@k must exceed the greedy score, as a share'),
    action: z.enum(['skip', 'warn']).default('skip').describe('What happens if it does not'),
  }),
  hooks: {
    async start(input, { options, settings, probe, measure, warn }, next) {
      const { limit, samples = settings.samples, margin, action } = options;
      const sampled = await probe({ split: 'train', limit, samples });
      const greedy = await probe({ split: 'train', limit, samples: 1, temperature: 0 });
      const judged = [...sampled.keys()].filter((i) => hasGradedAnswer(sampled[i]!) && hasGradedAnswer(greedy[i]!));
      const [anySolved, greedySolved] = [judged.map((i) => solved(sampled[i]!)), judged.map((i) => solved(greedy[i]!))];
      const { value, low, high } = pairedInterval(anySolved.map((score, i) => score - greedySolved[i]!));
      measure('headroom', value);
      if (low > margin) return next(input);
      const reason =
        `no headroom above ${points(margin)} points was shown: pass@${samples} is ${points(mean(anySolved))}% and greedy ` +
        `${points(mean(greedySolved))}% on ${judged.length} problems (difference ${points(low)} to ${points(high)})`;
      if (action === 'skip') return { stop: reason };
      warn(`RL may gain nothing, since ${reason}.`);
      return next(input);
    },
  },
});
