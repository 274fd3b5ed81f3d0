import { z } from 'zod';
import { defineMethod, type LossInput, type LossValue, type StepContext } from '../../core/interfaces/method.ts';
import type { Group, Trajectory } from '../../core/interfaces/trajectory.ts';
import { LIMITS } from '../../core/recipe/limits.ts';
import { mean, standardDeviation } from '../../core/statistics.ts';
import { isCorrect, isGraded, mapTrajectories, withColumn } from '../trajectories.ts';
import { clampedScore, lastTokenCheck, selfScore, spareToken } from './self-check.ts';
import { addToUpdates, balanced, labelled, labelTerm, solving } from './terms.ts';

/** A group's self-scores enter its advantages only if their standard deviation is above this. */
const MIN_SPREAD = 0.1;
/** How many problems are sampled at step 0 to measure the spare token's logprob. */
const PROBED_PROBLEMS = 8;

const options = z.strictObject({
  coefficient: z
    .number()
    .positive()
    .max(LIMITS.coefficient)
    .default(0.1)
    .describe("The weight of the self-score's squared error in the loss"),
  ...lastTokenCheck,
  warmup: z.int().min(0).max(LIMITS.steps).default(0).describe('Steps of plain RL before that term is added'),
  mixAfter: z
    .int()
    .min(0)
    .max(LIMITS.steps)
    .default(200)
    .describe('Steps after the warmup before the self-score is mixed into the advantage'),
  mix: z.number().min(0).max(1).default(0.1).describe("The self-score's share of the advantage from then on"),
});
type Options = z.infer<typeof options>;
type Context = StepContext & { options: Options };

/**
 * Maps each graded, untruncated answer to an example whose one trained token is the spare token, just after the
 * answer's end. The spare token is one that the model never writes, so its logprob is free to carry a score.
 */
function selfScoreExamples(groups: Group[], { options, settings, chat }: Context): Map<Trajectory, Trajectory> {
  const pairs = solving(groups).flatMap(({ task, trajectories }) => {
    const token = spareToken(chat(task), options.token);
    return trajectories
      .filter(
        (trajectory) =>
          isGraded(trajectory) && trajectory.stop === 'stop' && trajectory.tokens.length < settings.maxLength,
      )
      .map(
        (trajectory) => [trajectory, labelled(trajectory, trajectory.tokens, token, isCorrect(trajectory))] as const,
      );
  });
  return new Map(pairs);
}

async function logprobsOf(groups: Group[], context: Context): Promise<Map<Trajectory, number>> {
  const ended = selfScoreExamples(groups, context);
  const scores = await context.score([...ended.values()]);
  return new Map([...ended.keys()].map((trajectory, i) => [trajectory, scores[i]!.logprobs[0]!]));
}

function squaredError({ trajectory, logprobs }: LossInput, options: Options): LossValue {
  const error = selfScore(logprobs[0]!, options) - trajectory.columns.label![0]!;
  return { value: error ** 2, weights: [-2 * options.beta * error] };
}

/** Blends each advantage with the answer's self-score, standardised within the group. */
function mixInSelfScores(group: Group, scoreOf: (trajectory: Trajectory) => number, mix: number): Group[] {
  const scores = group.trajectories.filter(isGraded).map(scoreOf);
  const [centre, spread] = [mean(scores), standardDeviation(scores)];
  if (spread <= MIN_SPREAD) return [group];
  return mapTrajectories([group], (trajectory) => {
    if (!isGraded(trajectory)) return trajectory;
    const mixedIn = (advantage: number): number =>
      (1 - mix) * advantage + (mix * (scoreOf(trajectory) - centre)) / spread;
    return withColumn(trajectory, 'advantage', trajectory.columns.advantage!.map(mixedIn));
  });
}

export const laser = defineMethod({
  name: 'laser',
  summary:
    'Teach the model to score its answers: the logprob of an otherwise unused token, read just after an answer ' +
    'ends, is trained to predict the reward',
  source: {
    paper: 'LaSeR',
    basis: "authors' code",
    notes:
      "The default baseline suits Qwen models. The stage measures the token's logprob before the first step, and " +
      'warns if the baseline is far from it. The squared error needs an extra forward and backward pass. In the ' +
      'advantage, a truncated answer has a self-score of zero.',
  },
  stages: ['rl'],
  surrounds: ['advantage', 'batcher'],
  options,
  refuses({ beta, baseline, warmup }, { steps = Number.POSITIVE_INFINITY }) {
    if (baseline + 1 / beta >= 0) return 'a score of 1 would need a probability of 1 or more. Raise beta.';
    return warmup >= steps ? `its warmup takes all ${steps} steps. Lower it.` : undefined;
  },
  hooks: {
    async start(input, context, next) {
      const { options, probe, measure, warn } = context;
      const groups = await probe({ split: 'train', limit: PROBED_PROBLEMS, samples: 1 });
      const logprobs = [...(await logprobsOf(groups, context)).values()];
      if (logprobs.length === 0) return next(input);
      const initial = mean(logprobs);
      measure('spareLogprob', initial);
      if (Math.abs(selfScore(initial, options)) > 0.5) {
        const beta = initial + 1 / options.beta < 0 ? '' : `, and beta above ${(-1 / initial).toFixed(2)}`;
        warn(
          `laser: the logprob of its token starts at ${initial.toFixed(1)}, far from ${options.baseline}. Set its baseline to that${beta}.`,
        );
      }
      return next(input);
    },
    async advantage(groups, context, next) {
      const { options, step, measure } = context;
      const credited = await next(groups);
      if (step <= options.warmup + options.mixAfter || options.mix === 0) return credited;
      const logprobs = await logprobsOf(credited, context);
      const scoreOf = (trajectory: Trajectory): number =>
        clampedScore(selfScore(logprobs.get(trajectory) ?? options.baseline, options));
      const agreeing = [...logprobs.keys()].filter((trajectory) => scoreOf(trajectory) > 0.5 === isCorrect(trajectory));
      measure('checkAccuracy', agreeing.length / logprobs.size);
      return credited.flatMap((group) => mixInSelfScores(group, scoreOf, options.mix));
    },
    async batcher(groups, context, next) {
      const { options, step } = context;
      const updates = await next(groups);
      if (step <= options.warmup) return updates;
      const termOf = labelTerm('selfScoreLoss', (input) => squaredError(input, options), context);
      return addToUpdates(updates, balanced([...selfScoreExamples(groups, context).values()]), termOf);
    },
  },
});
