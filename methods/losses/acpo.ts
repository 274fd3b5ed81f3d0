import { z } from 'zod';
import { defineMethod } from '../../core/interfaces/method.ts';
import { LIMITS } from '../../core/recipe/limits.ts';
import { mean } from '../../core/statistics.ts';
import { mapTrajectories, trajectoriesOf, withColumn } from '../trajectories.ts';
import { CLIP, clippedLoss, NEEDS_MINIBATCHES, ratiosOf } from './ppo-clip.ts';

const MAX_CLIP = 3;
const EPSILON = 1e-8;

function spreadOf(ratios: number[]): number {
  const centre = mean(ratios);
  return Math.sqrt(mean(ratios.map((ratio) => (ratio - centre) ** 2)) + EPSILON);
}

export const acpo = defineMethod({
  name: 'acpo',
  summary: "Bin an update's tokens by probability, and widen each bin's clip range by how much its ratios vary",
  source: {
    paper: 'ACPO',
    basis: "authors' code",
    notes: `Answers with no advantage stay out of the bins. The paper also uses sequence-mean. ${NEEDS_MINIBATCHES}`,
  },
  stages: ['rl'],
  needs: ['updates'],
  options: z.strictObject({
    bins: z
      .int()
      .positive()
      .max(1000)
      .default(5)
      .describe('How many bins of equal width the probabilities are divided into'),
    clip: z.number().min(0).max(LIMITS.coefficient).default(CLIP).describe("The clip of a bin whose ratios don't vary"),
    widening: z
      .number()
      .min(0)
      .max(LIMITS.coefficient)
      .default(3)
      .describe("Added to the clip per standard deviation of the bin's ratios"),
  }),
  replaces: ['loss'],
  hooks: {
    async prepare(update, { options: { bins, clip, widening }, score }, next) {
      const answers = trajectoriesOf(update.filter((term) => !term.loss));
      if (answers.every(({ columns }) => !columns.old)) return next(update);
      const scores = await score(answers);
      const binOf = (logprob: number): number => Math.min(bins - 1, Math.floor(Math.exp(logprob) * bins));
      const binned = Array.from({ length: bins }, (): number[] => []);
      for (const [i, trajectory] of answers.entries()) {
        const input = { ...scores[i]!, trajectory };
        for (const [t, ratio] of ratiosOf(input).entries()) binned[binOf(input.logprobs[t]!)]!.push(ratio);
      }
      const widths = binned.map((ratios) => Math.min(MAX_CLIP, clip + widening * spreadOf(ratios)));
      const clips = new Map(
        answers.map((trajectory, i) => [trajectory, scores[i]!.logprobs.map((value) => widths[binOf(value)]!)]),
      );
      return next(
        mapTrajectories(update, (trajectory) =>
          clips.has(trajectory) ? withColumn(trajectory, 'clip', clips.get(trajectory)!) : trajectory,
        ),
      );
    },
    loss: (input, { options }) =>
      clippedLoss(input, ratiosOf(input), (t) => {
        const width = input.trajectory.columns.clip?.[t] ?? options.clip;
        return { low: width, high: width };
      }),
  },
});
