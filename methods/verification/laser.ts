import { z } from 'zod';
import { defineMethod, type LossInput, type LossValue, type StepContext } from '../../core/interfaces/method.ts';
import type { Group, Trajectory } from '../../core/interfaces/trajectory.ts';
import { LIMITS } from '../../core/recipe/limits.ts';
import { mean, standardDeviation } from '../../core/statistics.ts';
import { isCorrect, isGraded, mapTrajectories, withColumn } from '../trajectories.ts';
import { clampedScore, lastTokenCheck, selfScore, spareToken } from './self-check.ts';
import { balanced, dealt, labelled, labelTerm, solving } from './terms.ts';

const LEAST_SPREAD = 0.1;
const PROBED_PROBLEMS = 8;

const options = z.strictObject({
  coefficient: z
    .number()
    .positive()
    .max(LIMITS.coefficient)
    .default(0.1)
    .describe("Multiplies the squared error's term of the loss"),
  ...lastTokenCheck,
  warmup: z.int().min(0).max(LIMITS.steps).default(0).describe('Steps of plain RL before that term is added'),
  mixAfter: z
    .int()
    .min(0)
    .max(LIMITS.steps)
    .default(200)
    .describe('Steps with the term before the score enters the advantage'),
  mix: z.number().min(0).max(1).default(0.1).describe("The score's share of the advantage from then on"),
});
type Options = z.infer<typeof options>;
type Context = StepContext & { options: Options };

/** Each graded answer that ended by itself, with the same followed by the spare token. */
function endings(groups: Group[], { options, settings, chat }: Context): Map<Trajectory, Trajectory> {
  const pairs = solving(groups).flatMap(({ task, trajectories }) => {
    const token = spareToken(chat(task), options.token);
    return trajectories
      .filter((own) => isGraded(own) && own.stop === 'stop' && own.tokens.length < settings.maxLength)
      .map((own) => [own, labelled(own, own.tokens, token, isCorrect(own))] as const);
  });
  return new Map(pairs);
}

async function logprobsOf(groups: Group[], context: Context): Promise<Map<Trajectory, number>> {
  const ended = endings(groups, context);
  const scores = await context.score([...ended.values()]);
  return new Map([...ended.keys()].map((own, i) => [own, scores[i]!.logprobs[0]!]));
}

function squaredError({ trajectory, logprobs }: LossInput, options: Options): LossValue {
  const error = selfScore(logprobs[0]!, options) - trajectory.columns.label![0]!;
  return { value: error ** 2, weights: [-2 * options.beta * error] };
}

function mixed(group: Group, scoreOf: (own: Trajectory) => number, mix: number): Group[] {
  const scores = group.trajectories.filter(isGraded).map(scoreOf);
  const [centre, spread] = [mean(scores), standardDeviation(scores)];
  if (spread <= LEAST_SPREAD) return [group];
  return mapTrajectories([group], (own) => {
    if (!isGraded(own)) return own;
    const mixedIn = (advantage: number): number => (1 - mix) * advantage + (mix * (scoreOf(own) - centre)) / spread;
    return withColumn(own, 'advantage', own.columns.advantage!.map(mixedIn));
  });
}

export const laser = defineMethod({
  name: 'laser',
  summary: "Train one spare token's logprob, read just after an answer ends, to be that answer's reward",
  source: {
    paper: 'LaSeR',
    basis: "authors' code",
    notes:
      "The baseline is Qwen's. The stage measures its own model's before the first step, and warns if that is far off. " +
      'The term takes a pass of its own. In the advantage, an answer that was cut off scores zero.',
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
      const resting = mean(logprobs);
      measure('spareLogprob', resting);
      if (Math.abs(selfScore(resting, options)) > 0.5) {
        const beta = resting + 1 / options.beta < 0 ? '' : `, and beta above ${(-1 / resting).toFixed(2)}`;
        warn(
          `laser: the logprob of its token starts at ${resting.toFixed(1)}, far from ${options.baseline}. Set its baseline to that${beta}.`,
        );
      }
      return next(input);
    },
    async advantage(groups, context, next) {
      const { options, step, measure } = context;
      const credited = await next(groups);
      if (step <= options.warmup + options.mixAfter || options.mix === 0) return credited;
      const logprobs = await logprobsOf(credited, context);
      const scoreOf = (own: Trajectory): number =>
        clampedScore(selfScore(logprobs.get(own) ?? options.baseline, options));
      const agreeing = [...logprobs.keys()].filter((own) => scoreOf(own) > 0.5 === isCorrect(own));
      measure('checkAccuracy', agreeing.length / logprobs.size);
      return credited.flatMap((group) => mixed(group, scoreOf, options.mix));
    },
    async batcher(groups, context, next) {
      const { options, step } = context;
      const updates = await next(groups);
      if (step <= options.warmup) return updates;
      const termOf = labelTerm('selfScoreLoss', (input) => squaredError(input, options), context);
      return dealt(updates, balanced([...endings(groups, context).values()]), termOf);
    },
  },
});
