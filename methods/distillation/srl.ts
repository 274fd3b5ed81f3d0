import { z } from 'zod';
import { defineMethod } from '../../core/interfaces/method.ts';
import type { Group, Trajectory } from '../../core/interfaces/trajectory.ts';
import { LIMITS } from '../../core/recipe/limits.ts';
import { standardDeviation } from '../../core/statistics.ts';
import type { ChatFormat } from '../../core/text/chat-format.ts';
import { responseOf, withSampling } from '../trajectories.ts';
import { similarity } from './similarity.ts';

const NO_STEP = { verdict: 'wrong', reward: -1, reason: 'no whole step was written' } as const;
const SETS_THE_PREFIX = "both decide an answer's first tokens";

interface Step {
  start: number;
  end: number;
  text: string;
}

/** The step that begins at a token. It ends with the first separator after some text, or with the turn. */
function stepAt(tokens: number[], start: number, chat: ChatFormat, separator: string): Step | undefined {
  for (let end = start + 1; end <= tokens.length; end++) {
    const endsTurn = chat.stopTokens.includes(tokens[end - 1]!);
    const [text, ...rest] = chat
      .decode(tokens.slice(start, end - Number(endsTurn)))
      .trimStart()
      .split(separator);
    if (endsTurn || rest.length > 0) return { start, end, text: text!.trim() };
  }
  return undefined;
}

function stepsOf(tokens: number[], chat: ChatFormat, separator: string): Step[] {
  const steps = [];
  for (let step = stepAt(tokens, 0, chat, separator); step; step = stepAt(tokens, step.end, chat, separator))
    if (step.text) steps.push(step);
  return steps;
}

/**
 * Rewards an answer by its step's similarity to the expert's step. Later tokens are not scored, so they are cut off.
 */
function withStepReward(
  trajectory: Trajectory,
  expert: Step,
  chat: ChatFormat,
  separator: string,
  textOf: (tokens: number[]) => string,
): Trajectory {
  const written = stepAt(responseOf(trajectory), expert.start, chat, separator);
  if (!written?.text) return { ...trajectory, verdict: NO_STEP };
  const head = <T>(values: T[]): T[] => values.slice(0, written.end - written.start);
  const reward = similarity(written.text, expert.text);
  return {
    ...trajectory,
    tokens: trajectory.tokens.slice(0, trajectory.promptLength + written.end),
    positions: head(trajectory.positions),
    text: textOf(responseOf(trajectory).slice(0, written.end)),
    stop: 'stop',
    temperature: typeof trajectory.temperature === 'number' ? trajectory.temperature : head(trajectory.temperature),
    columns: Object.fromEntries(Object.entries(trajectory.columns).map(([name, values]) => [name, head(values)])),
    verdict: { verdict: reward === 1 ? 'correct' : 'wrong', reward, extracted: written.text },
  };
}

export const srl = defineMethod({
  name: 'srl',
  summary:
    "Give the model the first steps of a worked solution, and reward its next step's similarity to the " + "solution's",
  source: {
    paper: 'Supervised Reinforcement Learning, arXiv 2510.25992',
    basis: 'third party',
    notes:
      'The earlier steps are a prefix of the answer, not part of the prompt, so the model does not think before ' +
      'its step. Add dynamic-sampling to replace the discarded groups, and follow with an ordinary rl stage.',
  },
  stages: ['rl'],
  needs: ['traces', 'groups'],
  replaces: ['rollout'],
  conflicts: Object.fromEntries(
    ['spec-rl', 'prefix-rl', 'seele', 'cure', 'oc-grpo', 'tfpi'].map((name) => [name, SETS_THE_PREFIX]),
  ),
  options: z.strictObject({
    separator: z.string().min(1).default('\n').describe('What ends a step'),
    minSpread: z
      .number()
      .min(0)
      .max(LIMITS.coefficient)
      .default(0.01)
      .describe("Discard a group whose rewards' standard deviation is below this"),
  }),
  hooks: {
    async rollout(tasks, { options: { separator, minSpread }, settings, chat, random, sample }) {
      const asked = tasks.map((task, i) => {
        const draws = random('srl', task.id, i);
        const trace =
          task.traces.length > 0 && !task.traceHasCalls
            ? chat(task).responseTokens(task.prompt, draws.pick(task.traces))
            : [];
        const steps = stepsOf(trace.slice(0, task.sampling?.maxTokens ?? settings.maxTokens), chat(task), separator);
        const expert = steps.length > 0 ? draws.pick(steps) : undefined;
        return { expert, task: withSampling(task, expert ? { prefix: trace.slice(0, expert.start) } : { samples: 0 }) };
      });
      return (await sample(asked.map(({ task }) => task))).map((group, i): Group => {
        const [{ expert }, format] = [asked[i]!, chat(group.task)];
        if (!expert) return { ...group, discarded: 'no step of a trace fits in maxTokens' };
        const textOf = (tokens: number[]): string => format.responseText(group.task.prompt, tokens);
        const trajectories = group.trajectories.map((trajectory) =>
          withStepReward(trajectory, expert, format, separator, textOf),
        );
        const spread = standardDeviation(trajectories.map(({ verdict }) => verdict!.reward));
        return { ...group, trajectories, ...(spread < minSpread && { discarded: 'tied' }) };
      });
    },
  },
});
