import { z } from 'zod';
import { defineMethod, type TokenScores } from '../../core/interfaces/method.ts';
import type { Trajectory } from '../../core/interfaces/trajectory.ts';
import { LIMITS } from '../../core/recipe/limits.ts';
import { quantile } from '../../core/statistics.ts';
import { mapTrajectories, trajectoriesOf, withColumn } from '../trajectories.ts';
import { withScaledAdvantage } from './ppo-clip.ts';

const options = z.strictObject({
  smoothing: z
    .number()
    .min(0)
    .max(1)
    .default(0.01)
    .describe("The share of a rewarded token's gradient that is spread over the top tokens"),
  topK: z.int().positive().max(LIMITS.topK).default(3).describe('How many of the likeliest tokens it is spread over'),
  penalty: z
    .number()
    .min(1)
    .max(LIMITS.coefficient)
    .default(1.1)
    .describe('Multiplies the penalty of a token that was the likeliest'),
  quantile: z
    .number()
    .min(0)
    .max(1)
    .default(0.8)
    .describe('It acts only on tokens whose entropy is above this quantile within their answer'),
});

/**
 * Acts on the high-entropy positions. A penalised token that was the model's first choice gets a larger penalty. A
 * rewarded token gets the top-k tokens as `alternatives`, over which the loss spreads part of its gradient.
 */
function withTopTokens(
  trajectory: Trajectory,
  { entropies, top }: TokenScores,
  chosen: z.infer<typeof options>,
): Trajectory {
  const threshold = quantile(entropies, chosen.quantile);
  const likeliest = entropies.map((entropy, t) => (entropy > threshold ? top![t]!.tokens : []));
  const advantages = trajectory.columns.advantage!.map((advantage, t) =>
    advantage < 0 && likeliest[t]![0] === trajectory.tokens[trajectory.positions[t]!]
      ? advantage * chosen.penalty
      : advantage,
  );
  const alternatives = likeliest.map((tokens, t) => (advantages[t]! > 0 ? tokens : []));
  return { ...withColumn(trajectory, 'advantage', advantages), alternatives };
}

export const simko = defineMethod({
  name: 'simko',
  summary:
    'At high-entropy tokens, spread a reward over the top candidates and penalise a wrong first choice more, to ' +
    'improve pass@k',
  source: { paper: 'SimKO', basis: "authors' code", notes: 'A token counts as rewarded if its advantage is positive.' },
  stages: ['rl'],
  options,
  hooks: {
    async prepare(update, { options, score }, next) {
      const answers = trajectoriesOf(update.filter((term) => !term.loss));
      const scores = await score(answers, { topK: options.topK });
      const changed = new Map(
        answers.map((trajectory, i) => [trajectory, withTopTokens(trajectory, scores[i]!, options)]),
      );
      return next(mapTrajectories(update, (trajectory) => changed.get(trajectory) ?? trajectory));
    },
    loss(input, { options: { smoothing } }, next) {
      const alternatives = input.trajectory.alternatives!;
      // Only the policy gradient is spread. `rest` is the loss with zero advantage, such as a KL term.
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
