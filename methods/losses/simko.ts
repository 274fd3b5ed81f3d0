import { z } from 'zod';
import { defineMethod, type TokenScores } from '../../core/interfaces/method.ts';
import type { Trajectory } from '../../core/interfaces/trajectory.ts';
import { LIMITS } from '../../core/recipe/limits.ts';
import { quantile } from '../../core/statistics.ts';
import { mapTrajectories, trajectoriesOf, withColumn } from '../trajectories.ts';
import { withScaledAdvantage } from './ppo-clip.ts';

const options = z.strictObject({
  smoothing: z.number().min(0).max(1).default(0.01).describe("The share of a rewarded token's push that is spread"),
  topK: z.int().positive().max(LIMITS.topK).default(3).describe('The likeliest tokens, over which it is spread'),
  penalty: z
    .number()
    .min(1)
    .max(LIMITS.coefficient)
    .default(1.1)
    .describe('Multiplies the penalty of a token that was the likeliest'),
  quantile: z.number().min(0).max(1).default(0.8).describe("Only tokens above this quantile of their answer's entropy"),
});

/** Gives the unsure tokens their larger penalty, or the alternatives that will share their reward. */
function marked(own: Trajectory, { entropies, top }: TokenScores, chosen: z.infer<typeof options>): Trajectory {
  const threshold = quantile(entropies, chosen.quantile);
  const likeliest = entropies.map((entropy, t) => (entropy > threshold ? top![t]!.tokens : []));
  const advantages = own.columns.advantage!.map((advantage, t) =>
    advantage < 0 && likeliest[t]![0] === own.tokens[own.positions[t]!] ? advantage * chosen.penalty : advantage,
  );
  const alternatives = likeliest.map((tokens, t) => (advantages[t]! > 0 ? tokens : []));
  return { ...withColumn(own, 'advantage', advantages), alternatives };
}

export const simko = defineMethod({
  name: 'simko',
  summary: 'At unsure tokens, share a reward among the top candidates and penalise a wrong favourite more, for pass@k',
  source: { paper: 'SimKO', basis: "authors' code", notes: 'A token counts as rewarded if its advantage is positive.' },
  stages: ['rl'],
  options,
  hooks: {
    async prepare(update, { options, score }, next) {
      const answers = trajectoriesOf(update.filter((term) => !term.loss));
      const scores = await score(answers, { topK: options.topK });
      const changed = new Map(answers.map((own, i) => [own, marked(own, scores[i]!, options)]));
      return next(mapTrajectories(update, (own) => changed.get(own) ?? own));
    },
    loss(input, { options: { smoothing } }, next) {
      const alternatives = input.trajectory.alternatives!;
      // What is left without the advantage, such as a KL term, is not spread.
      const [loss, rest] = [next(input), next(withScaledAdvantage(input, () => 0))];
      const spread = alternatives.map(({ length }, t) =>
        length ? smoothing * (loss.weights[t]! - rest.weights[t]!) : 0,
      );
      return {
        value: loss.value,
        weights: loss.weights.map((weight, t) => weight - spread[t]!),
        alternativeWeights: alternatives.map((tokens, t) => tokens.map(() => spread[t]! / tokens.length)),
      };
    },
  },
});
