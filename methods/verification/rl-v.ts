import { z } from 'zod';
import { defineMethod } from '../../core/interfaces/method.ts';
import { LIMITS } from '../../core/recipe/limits.ts';
import { crossEntropy } from '../base-hooks.ts';
import { isCorrect, isGraded } from '../trajectories.ts';
import { checkPrompt, instantCheck, verdictTokens, wordingProblem } from './self-check.ts';
import { addToUpdates, balanced, labelled, labelTerm, solving, warnIfChecksTooLong } from './terms.ts';

/** A first-step loss above this, in nats, means that the model hardly ever says either verdict. Guessing gives 0.69. */
const HIGH_CHECK_LOSS = 5;

export const rlV = defineMethod({
  name: 'rl-v',
  summary: 'Also teach the model to say in one token whether each of its answers is correct, for use at test time',
  source: {
    paper: 'RL^V',
    basis: 'abstract',
    notes:
      'The loss is the cross-entropy of the verdict. Correct and wrong answers are balanced by weights, so none is dropped. The coefficient is our guess.',
  },
  stages: ['rl'],
  surrounds: ['batcher'],
  options: z.strictObject({
    coefficient: z
      .number()
      .positive()
      .max(LIMITS.coefficient)
      .default(1)
      .describe("Multiplies the verdicts' term of the loss"),
    ...instantCheck,
  }),
  refuses: (options) => wordingProblem(options),
  hooks: {
    async batcher(groups, context, next) {
      const { options, settings, chat, measure } = context;
      const all = solving(groups).flatMap(({ task, trajectories }) =>
        trajectories.filter(isGraded).map((trajectory) => {
          const { prefix, yes, no } = verdictTokens(
            chat(task),
            checkPrompt(task.prompt, trajectory.text, options),
            options,
          );
          return labelled(trajectory, prefix, isCorrect(trajectory) ? yes : no, isCorrect(trajectory));
        }),
      );
      const fitting = all.filter(({ tokens }) => tokens.length <= settings.maxLength);
      measure('checksTooLong', 1 - fitting.length / all.length);
      return addToUpdates(await next(groups), balanced(fitting), labelTerm('checkLoss', crossEntropy, context));
    },
    async control(metrics, context, next) {
      warnIfChecksTooLong('rl-v', metrics, context);
      if (context.step === 1 && (metrics.checkLoss ?? 0) > HIGH_CHECK_LOSS) {
        const { yes, no } = context.options;
        context.warn(
          `rl-v: the model hardly ever replies "${yes}" or "${no}", and learning to may undo its solving. Change the template or those words, or lower the coefficient.`,
        );
      }
      return next(metrics);
    },
  },
});
