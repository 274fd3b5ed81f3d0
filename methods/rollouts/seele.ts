import { z } from 'zod';
import { defineMethod } from '../../core/interfaces/method.ts';
import { type Group, responsePositions, type Trajectory } from '../../core/interfaces/trajectory.ts';
import { LIMITS } from '../../core/recipe/limits.ts';
import { mean } from '../../core/statistics.ts';
import { crossEntropy } from '../base-hooks.ts';
import { forgetOldest, keyOf, type Memory, remember } from '../selection/memory.ts';
import { passRate, tokenCount, trajectoriesOf, withSampling } from '../trajectories.ts';
import { nextShare, type Trial } from './hint-curve.ts';
import { solutionsOf } from './traces.ts';

/** The methods that need each prompt's pass rate without hints. */
const NEED_PASS_RATES = ['rlve', 'prompt-replay', 'hard-focus', 'bbg', 'mastery-review', 'pos-neg-pairing', 'erpo'];

/** The distinct hints that a group's answers began with, as trajectories for the cross-entropy term. */
function hintsOf({ trajectories }: Group): Trajectory[] {
  const byEnd = new Map(
    trajectories.map((trajectory) => [trajectory.positions[0] ?? trajectory.tokens.length, trajectory]),
  );
  return [...byEnd].flatMap(([end, { tokens, promptLength, version }]): Trajectory[] => {
    const positions = responsePositions(promptLength, end - promptLength);
    const hint = { tokens: tokens.slice(0, end), promptLength, positions, version };
    return positions.length > 0 ? [{ ...hint, text: '', stop: 'length', temperature: 1, columns: {} }] : [];
  });
}

export const seele = defineMethod({
  name: 'seele',
  summary:
    'Start each answer with just enough of a solution for it to be correct half the time. That length is ' +
    'searched for over several rounds',
  source: {
    paper: 'SEELE',
    basis: 'paper',
    notes:
      "The stage's samples are split among the rounds. Until there are three points to fit a curve to, the hint's " +
      'length is bisected, which is our addition. A prompt gets no hint unless one of its traces passes the ' +
      'verifier and fits maxTokens. The paper adds a KL term of 0.001.',
  },
  stages: ['rl'],
  needs: ['traces'],
  replaces: ['rollout'],
  conflicts: Object.fromEntries(
    NEED_PASS_RATES.map((name) => [name, `${name} needs the pass rates of answers without hints`]),
  ),
  options: z.strictObject({
    rounds: z
      .int()
      .min(1)
      .max(LIMITS.repeats)
      .optional()
      .describe(
        'Rounds of sampling in a step, which form one group (default: the most, up to 4, that divides samples)',
      ),
    target: z.number().gt(0).lt(1).default(0.5).describe('The accuracy that a hint should give'),
    imitation: z
      .number()
      .min(0)
      .max(LIMITS.coefficient)
      .default(0.001)
      .describe('The weight of a cross-entropy term on the hints'),
  }),
  refuses: ({ rounds = 1 }, { samples }) =>
    samples % rounds === 0 ? undefined : `the stage's samples must be a multiple of rounds (${rounds}). Change either.`,
  state: (): Memory<number> => ({}),
  hooks: {
    async rollout(tasks, context) {
      const { options, state, settings, sample, verify, measure } = context;
      const rounds = options.rounds ?? [4, 3, 2, 1].find((count) => settings.samples % count === 0)!;
      const solutions = await solutionsOf(tasks, context, settings.maxTokens);
      const searches = tasks.map((task, i) => ({
        task,
        solution: solutions[i] ?? [],
        share: state[keyOf(task)] ?? 1,
        trials: [] as Trial[],
        rounds: [] as Group[],
      }));
      const hintOf = ({ solution, share }: (typeof searches)[number]): number[] =>
        solution.slice(0, Math.min(Math.round(share * solution.length), solution.length - 1));
      for (let round = 0; round < rounds; round++) {
        const hinted = searches.map((search) => {
          const samples = Math.ceil((search.task.sampling?.samples ?? settings.samples) / rounds);
          return withSampling(search.task, { samples, prefix: hintOf(search) });
        });
        for (const [i, group] of (await verify(await sample(hinted))).entries()) {
          const [search, accuracy] = [searches[i]!, passRate(group)];
          search.rounds.push(group);
          if (accuracy === undefined || search.solution.length === 0) continue;
          search.trials.push({ share: hintOf(search).length / search.solution.length, accuracy });
          search.share = nextShare(search.trials, options.target);
        }
      }
      measure('hintShare', mean(searches.flatMap(({ trials }) => trials.map(({ share }) => share))));
      return searches.map(({ rounds, solution, share }) => ({
        ...rounds[0]!,
        trajectories: trajectoriesOf(rounds),
        ...(solution.length > 0 && { notes: { ...rounds[0]!.notes, hinted: 1, nextHint: share } }),
      }));
    },
    async observe(groups, { state }, next) {
      for (const { task, notes } of groups)
        if (notes?.nextHint !== undefined) remember(state, keyOf(task), notes.nextHint);
      forgetOldest(state);
      return next(groups);
    },
    async batcher(groups, { options: { imitation } }, next) {
      const [updates, trajectories] = [await next(groups), groups.flatMap(hintsOf)];
      if (imitation === 0 || trajectories.length === 0) return updates;
      const term = { trajectories, coefficient: imitation, denominator: tokenCount(trajectories), loss: crossEntropy };
      return [[...(updates[0] ?? []), term], ...updates.slice(1)];
    },
  },
});
