/** Strategies that sample once, and differ in how they choose. */
import { z } from 'zod';
import { type BlindProblem, defineStrategy, type Working } from '../../core/interfaces/strategy.ts';
import { LIMITS } from '../../core/recipe/limits.ts';
import { mean, sum } from '../../core/statistics.ts';
import { answering, byAnswer, commonOptions, firstResponses, highest, mostCommon } from './candidates.ts';
import { type Checked, type Checker, check, checkerOption, checksOf, weightOf } from './checkers.ts';

const checkedOptions = { ...commonOptions, checker: checkerOption };

function* checkedResponses(problem: BlindProblem, samples: number, checker: Checker): Working<Checked[]> {
  return yield* check(problem, answering(problem, yield* firstResponses(problem, samples)), checker);
}

/** The response with the highest score. Scores often tie, and then the tied responses vote. */
export const bestScored = (problem: BlindProblem, checked: Checked[]): Checked | undefined =>
  mostCommon(
    problem,
    highest(answering(problem, checked), ({ score }) => score),
  );

export const bestOfN = defineStrategy({
  name: 'best-of-n',
  summary: 'Take the response that a checker scores highest',
  source: { paper: 'none', basis: 'ours', notes: 'Responses that tie for the highest score vote.' },
  options: z.strictObject(checkedOptions),
  *solve(problem, samples, { checker }) {
    return bestScored(problem, yield* checkedResponses(problem, samples, checker));
  },
});

export const selfVerifyVote = defineStrategy({
  name: 'self-verify-vote',
  summary: 'Vote, with each response weighted by the score that the model gives it',
  source: {
    paper: 'Self-verification RL',
    basis: 'abstract',
    notes: "An answer's weight is the sum of its responses' scores. A tie goes to the more common answer.",
  },
  options: z.strictObject(checkedOptions),
  *solve(problem, samples, { checker }) {
    const groups = byAnswer(problem, yield* checkedResponses(problem, samples, checker));
    return mostCommon(problem, highest(groups, (group) => sum(group.map(weightOf))).flat());
  },
});

export const pessimisticVerify = defineStrategy({
  name: 'pessimistic-verify',
  summary: 'Take the answer with the best mean score, minus a penalty that is larger for answers with few checks',
  source: {
    paper: 'Heimdall',
    basis: 'abstract',
    notes:
      'With N responses checked M times, an answer that n of them give loses penalty x ln(NM) / (nM + 1). A tie goes to ' +
      'the answer with the shorter responses. M is 1 for a checker that reads logprobs.',
  },
  options: z.strictObject({
    ...checkedOptions,
    penalty: z
      .number()
      .min(0)
      .max(LIMITS.coefficient)
      .default(0.1)
      .describe('0 trusts the checker alone, and a large one is majority vote'),
  }),
  *solve(problem, samples, { checker, penalty }) {
    const groups = byAnswer(problem, yield* checkedResponses(problem, samples, checker));
    const checks = checksOf(checker);
    const bound = (group: Checked[]): number =>
      mean(group.map(weightOf)) - (penalty * Math.log(samples * checks)) / (group.length * checks + 1);
    return highest(highest(groups, bound), (group) => -mean(group.map(({ length }) => length)))[0]?.[0];
  },
});
