import { z } from 'zod';
import { type CollectContext, defineMethod } from '../../core/interfaces/method.ts';
import type { Assignment, Group, Trajectory } from '../../core/interfaces/trajectory.ts';
import { mapTrajectories, passRate, responseOf, trajectoriesOf, withColumn } from '../trajectories.ts';
import { solutionsOf } from './traces.ts';

function guided(task: Assignment, guidance: string): Assignment {
  const last = task.prompt.findLastIndex(({ role }) => role === 'user');
  const prompt = task.prompt.map((turn, i) => (i === last ? { ...turn, content: turn.content + guidance } : turn));
  return { ...task, prompt, notes: { hinted: 1 } };
}

/** The same response, after another prompt. */
function moved(own: Trajectory, prompt: number[]): Trajectory {
  const positions = own.positions.map((position) => position - own.promptLength + prompt.length);
  return { ...own, tokens: [...prompt, ...responseOf(own)], promptLength: prompt.length, positions };
}

/** The weights correct for the guidance, so `sampler` becomes the plain prompt's: nothing else must correct for it again. */
async function weighted(groups: Group[], minWeight: number, { score }: CollectContext): Promise<Group[]> {
  const scores = await score(trajectoriesOf(groups));
  return mapTrajectories(groups, (own) => {
    const { logprobs } = scores.shift()!;
    const ratios = logprobs.map((logprob, i) => Math.exp(logprob - own.columns.sampler![i]!));
    const offContext = ratios.map((ratio) => Math.min(1, Math.max(minWeight, ratio)));
    return { ...own, columns: { ...own.columns, sampler: logprobs, offContext } };
  });
}

export const ocGrpo = defineMethod({
  name: 'oc-grpo',
  summary:
    'Where every answer fails, sample with a hint in the prompt, and train as if without it, with importance weights',
  source: {
    paper: 'Off-Context GRPO',
    basis: 'abstract',
    notes:
      "The shares and the weights' bounds are the authors'. The ratio, the wording, and taking the shortest hint that " +
      'gives a success are our reading. Hints come from traces that the verifier accepts, and need room in maxLength.',
  },
  stages: ['rl'],
  needs: ['traces'],
  replaces: ['rollout'],
  options: z.strictObject({
    shares: z
      .array(z.number().positive().max(1))
      .min(1)
      .default([0.2, 0.4, 0.6, 0.8, 1])
      .describe('How much of the solution to show, tried in this order'),
    template: z.string().includes('{hint}').default('\nHint: {hint}').describe("Added to the user's message"),
    minWeight: z.number().min(0).max(1).default(0.01).describe("A token's lowest weight. The highest is 1"),
  }),
  hooks: {
    async rollout(tasks, context) {
      const { options, chat, sample, verify, measure } = context;
      const plain = await verify(await sample(tasks));
      const failed = tasks.flatMap((task, i) => (passRate(plain[i]!) === 0 ? [{ task, group: plain[i]! }] : []));
      const solutions = await solutionsOf(
        failed.map(({ task }) => task),
        context,
      );
      let open = failed.flatMap((own, i) => (solutions[i] ? [{ ...own, solution: solutions[i] }] : []));
      const [solved, unsolved]: [Group[], Group[]] = [[], []];
      for (const share of options.shares) {
        if (open.length === 0) break;
        const sampled = await sample(
          open.map(({ task, solution }) => {
            const hint = chat(task).decode(solution.slice(0, Math.round(share * solution.length)));
            return guided(task, options.template.split('{hint}').join(hint));
          }),
        );
        const unguided = sampled.map((group, i): Group => {
          const { task } = open[i]!.group;
          const prompt = chat(task).promptTokens(task.prompt);
          return { ...group, task, trajectories: group.trajectories.map((own) => moved(own, prompt)) };
        });
        const tried = await verify(unguided);
        for (const [i, group] of tried.entries()) {
          if (passRate(group)) {
            solved.push(group);
            open[i]!.group.discarded = 'solved with a hint';
          } else unsolved.push({ ...group, discarded: 'failed with a hint too' });
        }
        open = open.filter(({ group }) => group.discarded === undefined);
      }
      measure('hintedGroups', solved.length);
      return [...plain, ...(await weighted(solved, options.minWeight, context)), ...unsolved];
    },
    advantage: async (groups, _, next) =>
      mapTrajectories(await next(groups), (own) => {
        const { advantage, offContext } = own.columns;
        return offContext
          ? withColumn(
              own,
              'advantage',
              offContext.map((weight, i) => weight * advantage![i]!),
            )
          : own;
      }),
  },
});
