import { z } from 'zod';
import { defineMethod } from '../../core/interfaces/method.ts';
import type { Trajectory } from '../../core/interfaces/trajectory.ts';
import { LIMITS } from '../../core/recipe/limits.ts';
import { sum } from '../../core/statistics.ts';
import { mapTrajectories, tokenCount, trajectoriesOf } from '../trajectories.ts';

/** Leaves the other tokens a mass above zero. */
const MOST_MASS = Math.exp(-1e-7);

const options = z.strictObject({
  topK: z
    .int()
    .positive()
    .max(LIMITS.tokens)
    .default(50)
    .describe("How many of the teacher's likeliest tokens are compared one by one"),
  gate: z
    .enum(['token', 'response', 'off'])
    .default('token')
    .describe("What is kept or left: each token, as in the authors' code, or a whole answer, as in the paper"),
  margin: z
    .number()
    .min(0)
    .max(LIMITS.coefficient)
    .default(0)
    .describe("How far the teacher's logprob must be from the student's"),
});

/** The indices of the positions at which the teacher and the verifier pull the same way. */
function agreed({ columns }: Trajectory, teacher: number[], { gate, margin }: z.infer<typeof options>): number[] {
  const gaps = teacher.map((own, i) => own - columns.sampler![i]!);
  const whole = sum(gaps);
  return [...gaps.keys()].filter((i) => {
    const advantage = columns.advantage![i]!;
    if (gate === 'response') return advantage > 0 ? whole > margin : whole < -margin;
    return gate === 'off' || Math.sign(advantage) * gaps[i]! > margin;
  });
}

/** Reverse KL over the listed tokens and one bucket for all others, with -dKL/dlogprob for each. */
function divergence(student: number[], teacher: number[]): { value: number; weights: number[] } {
  const mass = sum(student.map(Math.exp));
  const rest = 1 - Math.min(mass, MOST_MASS);
  const restRatio = Math.log(rest / (1 - Math.min(sum(teacher.map(Math.exp)), MOST_MASS)));
  const restSlope = mass < MOST_MASS ? restRatio + 1 : 0;
  return {
    value: sum(student.map((own, v) => Math.exp(own) * (own - teacher[v]!))) + rest * restRatio,
    weights: student.map((own, v) => -Math.exp(own) * (own - teacher[v]! + 1 - restSlope)),
  };
}

const SIGN_ONLY = "its gate reads only an advantage's sign, so the other would change nothing";

export const rgOpd = defineMethod({
  name: 'rg-opd',
  summary: "Pull the student towards the teacher's top tokens, only where the teacher agrees with the verifier",
  source: {
    paper: 'RG-OPD',
    basis: "authors' code",
    notes: 'Advantages only open the gate: there is no policy gradient.',
  },
  onPolicy: true,
  trainsTies: true,
  needs: ['teacher'],
  replaces: ['loss'],
  surrounds: ['advantage'],
  conflicts: {
    ace: SIGN_ONLY,
    'truncated-is': SIGN_ONLY,
    'dual-clip': SIGN_ONLY,
    'on-policy-distill': "its advantages would take the verifier's place in the gate",
    simko: 'both choose the other tokens that the loss reads',
  },
  options,
  refuses: ({ gate }, { samples }) =>
    gate !== 'off' && samples < 2 ? 'its gate compares answers. Raise samples to 2, or set gate: off.' : undefined,
  hooks: {
    async advantage(groups, { options, score, measure }, next) {
      const credited = await next(groups);
      const all = trajectoriesOf(credited);
      const scores = await score(all, { model: 'teacher', topK: options.topK });
      // What the gate leaves goes out of the loss mask, so that any aggregation counts kept tokens only.
      const gated = mapTrajectories(credited, (own) => {
        const { logprobs, top = [] } = scores.shift()!;
        const kept = agreed(own, logprobs, options);
        const only = <T>(values: T[]): T[] => kept.map((i) => values[i]!);
        return {
          ...own,
          positions: only(own.positions),
          temperature: typeof own.temperature === 'number' ? own.temperature : only(own.temperature),
          columns: Object.fromEntries(Object.entries(own.columns).map(([name, values]) => [name, only(values)])),
          alternatives: only(top).map(({ tokens }) => tokens),
          alternativeColumns: { teacher: only(top).map((each) => each.logprobs) },
        };
      });
      measure('gateOpen', tokenCount(trajectoriesOf(gated)) / tokenCount(all));
      return gated;
    },
    loss({ trajectory, logprobs, alternatives }) {
      const each = alternatives!.map((own, t) => divergence(own, trajectory.alternativeColumns!.teacher![t]!));
      return {
        value: sum(each.map(({ value }) => value)),
        weights: logprobs.map(() => 0),
        alternativeWeights: each.map(({ weights }) => weights),
      };
    },
  },
});
