import { z } from 'zod';
import {
  defineMethod,
  type LossInput,
  type LossValue,
  type StepContext,
  type Term,
} from '../../core/interfaces/method.ts';
import type { Group, Trajectory } from '../../core/interfaces/trajectory.ts';
import { LIMITS } from '../../core/recipe/limits.ts';
import { mean, softplus, sum } from '../../core/statistics.ts';
import type { Task } from '../../core/text/task.ts';
import { tracesOf } from '../rollouts/traces.ts';
import { isCorrect, isGraded, withColumn, withLogprobs } from '../trajectories.ts';

const beta = (when: string) =>
  z.number().positive().max(LIMITS.coefficient).default(0.01).describe(`The contrast's beta when ${when}`);

const options = z.strictObject({
  demonstrations: z.int().positive().max(LIMITS.problems).default(128).describe('How many traces are used in all'),
  prompts: z
    .int()
    .positive()
    .max(LIMITS.batch)
    .optional()
    .describe("How many of them each step adds (default: a quarter of the stage's prompts)"),
  coefficient: z.number().positive().max(LIMITS.coefficient).default(1).describe('Multiplies their term of the loss'),
  betaUnsolved: beta('no answer of the group is correct'),
  betaWrong: beta('this answer is wrong and another is correct'),
  betaCorrect: beta('this answer is correct'),
});
type Options = z.infer<typeof options>;

const isDemonstrated = ({ notes }: Group): boolean => notes?.demonstration === 1;
const logRatio = ({ columns }: Trajectory): number => sum(columns.policy!) - sum(columns.reference!);

/** A pair's loss couples two sequences, so each is given that loss's slope, found before the update. */
function alongSlope({ trajectory: { columns }, logprobs }: LossInput): LossValue {
  return {
    value: -sum(logprobs.map((own, t) => columns.pull![t]! * (own - columns.policy![t]!))),
    weights: columns.pull!,
  };
}

/** Each sampled answer against its problem's demonstration, under -log sigmoid(beta x the gap in their log ratios). */
async function contrast(groups: Group[], context: StepContext & { options: Options }): Promise<Term> {
  const { coefficient, betaUnsolved, betaWrong, betaCorrect } = context.options;
  const paired = groups.map((group) => ({
    ...group,
    trajectories: [tracesOf(group.task, context)[0]!, ...group.trajectories.filter(isGraded)],
  }));
  const scored = await withLogprobs(await withLogprobs(paired, 'policy', context), 'reference', context);
  const losses: number[] = [];
  const trajectories = scored.flatMap(({ trajectories: [shown, ...answers] }) => {
    const pulls = answers.map((own) => {
      const beta = isCorrect(own) ? betaCorrect : answers.some(isCorrect) ? betaWrong : betaUnsolved;
      const lead = beta * (logRatio(shown!) - logRatio(own));
      losses.push(softplus(-lead));
      return beta / (1 + Math.exp(lead));
    });
    return [withColumn(shown!, 'pull', sum(pulls)), ...answers.map((own, i) => withColumn(own, 'pull', -pulls[i]!))];
  });
  if (losses.length > 0) context.measure('demonstrationLoss', mean(losses));
  return { trajectories, coefficient, denominator: Math.max(1, losses.length), loss: alongSlope };
}

export const fest = defineMethod({
  name: 'fest',
  summary: "Add to RL a few demonstrations, each preferred to the model's own answers with a weight that fades",
  source: {
    paper: 'FEST, arXiv 2605.15012',
    basis: 'third party',
    notes:
      "A demonstration is a task's first trace, and is not verified. The betas and the coefficient are our guesses. The term joins a step's first update. " +
      "The paper's RL term does not divide by the spread of rewards: add dr-grpo for that.",
  },
  stages: ['rl'],
  needs: ['traces'],
  surrounds: ['reward', 'batcher'],
  options,
  hooks: {
    // Here rather than in the rollout, where other methods would repeat it, or discard the groups that it needs most.
    async reward(groups, context, next) {
      const { options, settings, tasks, draw, random, sample, verify } = context;
      const pool: Task[] = [];
      for (const task of draw(0, tasks.length)) {
        const fits = (tracesOf(task, context)[0]?.tokens.length ?? Number.POSITIVE_INFINITY) <= settings.maxLength;
        if (fits && pool.push(task) === options.demonstrations) break;
      }
      const count = options.prompts ?? Math.ceil((settings.kind === 'rl' ? settings.prompts : 1) / 4);
      const chosen = random('fest').shuffled(pool).slice(0, count);
      const sampled = await sample(chosen.map((task) => ({ ...task, notes: { demonstration: 1 } })));
      return next([...groups, ...(await verify(sampled))]);
    },
    async batcher(groups, context, next) {
      const [first = [], ...later] = await next(groups.filter((group) => !isDemonstrated(group)));
      return [[...first, await contrast(groups.filter(isDemonstrated), context)], ...later];
    },
  },
});
