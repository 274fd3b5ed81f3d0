import { z } from 'zod';
import { type CollectContext, defineMethod } from '../../core/interfaces/method.ts';
import type { Assignment, Trajectory } from '../../core/interfaces/trajectory.ts';
import { mean } from '../../core/statistics.ts';
import { rewardsFromVerdicts } from '../base-hooks.ts';
import { isCorrect, isForfeit, isGraded, mapTrajectories, trajectoriesOf, withRewards } from '../trajectories.ts';

const INSTRUCTION =
  'After your answer, give the chance that it is right, from 0 to 1, as <confidence>0.5</confidence>.';
const STATEMENT = /<confidence>([^<]*)<\/confidence>\s*$/;
const NOT_BINARY = 'it needs rewards of 0 and 1, and those of rlcr run up to 1.5';

/** Undefined unless the answer ends with a number from 0 to 1 in the tags. */
function confidenceOf({ text }: Trajectory): number | undefined {
  const stated = Number(STATEMENT.exec(text)?.[1]?.trim() || Number.NaN);
  return stated >= 0 && stated <= 1 ? stated : undefined;
}

function squaredError(trajectory: Trajectory): number | undefined {
  const confidence = confidenceOf(trajectory);
  return confidence === undefined ? undefined : (confidence - Number(isCorrect(trajectory))) ** 2;
}

/** Appends the instruction to the prompt, unless that would leave no room for an answer. */
function withInstruction(task: Assignment, instruction: string, { chat, settings }: CollectContext): Assignment {
  if (!instruction) return task;
  const last = task.prompt.at(-1)!;
  const prompt = task.prompt.with(-1, { ...last, content: `${last.content}\n\n${instruction}` });
  return chat(task).promptTokens(prompt).length < settings.maxLength ? { ...task, prompt } : task;
}

export const rlcr = defineMethod({
  name: 'rlcr',
  summary: 'Ask for a confidence after each answer, and reward both correctness and calibration',
  source: {
    paper: 'RLCR',
    basis: "authors' code",
    notes:
      'An answer that does not end in <confidence>Q</confidence> scores 0, so a small model needs a warm-up on that ' +
      'form. The verifier does not see the tags. Evaluation neither asks for a confidence nor strips one.',
  },
  stages: ['rl'],
  options: z.strictObject({
    instruction: z
      .string()
      .default(INSTRUCTION)
      .describe(
        'Appended to each prompt that has room for it. Leave it empty if the prompts already ask for a confidence',
      ),
  }),
  replaces: ['rollout', 'reward'],
  conflicts: { nsr: NOT_BINARY, 'noise-correction': NOT_BINARY },
  hooks: {
    async rollout(tasks, context) {
      const sampled = await context.sample(
        tasks.map((task) => withInstruction(task, context.options.instruction, context)),
      );
      const groups = sampled.map((group, i) => ({ ...group, task: { ...group.task, prompt: tasks[i]!.prompt } }));
      // A verifier that takes the last number would take the confidence for the answer.
      const withoutConfidence = mapTrajectories(groups, (trajectory) => ({
        ...trajectory,
        text: trajectory.text.replace(STATEMENT, '').trimEnd(),
      }));
      const verified = trajectoriesOf(await context.verify(withoutConfidence));
      return mapTrajectories(groups, (trajectory) => ({ ...trajectory, verdict: verified.shift()!.verdict }));
    },
    async reward(groups, context) {
      const graded = trajectoriesOf(groups).filter(isGraded);
      const errors = graded.flatMap((trajectory) => squaredError(trajectory) ?? []);
      context.measure('statedConfidence', errors.length / graded.length);
      if (errors.length > 0) context.measure('brier', mean(errors));
      return withRewards(await rewardsFromVerdicts(groups, context), (_, trajectory) => {
        const error = squaredError(trajectory);
        return error === undefined || isForfeit(trajectory) ? 0 : (2 + Number(isCorrect(trajectory)) - error) / 2;
      });
    },
    control(metrics, { warn }, next) {
      if (metrics.statedConfidence === 0) {
        warn('rlcr: in one step no answer stated a confidence, so all scored 0. Warm up on traces that end in one.');
      }
      return next(metrics);
    },
  },
});
