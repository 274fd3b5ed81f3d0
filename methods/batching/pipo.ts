import { z } from 'zod';
import { defineMethod, type LossInput, type LossValue } from '../../core/interfaces/method.ts';
import type { Group, Trajectory } from '../../core/interfaces/trajectory.ts';
import { LIMITS } from '../../core/recipe/limits.ts';
import { mean, sum } from '../../core/statistics.ts';
import { CLIP, ratiosOf } from '../losses/ppo-clip.ts';
import {
  advantageSize,
  filterTrajectories,
  forReplay,
  hasAdvantage,
  isGraded,
  isReplayable,
  rewardsOf,
  tokenCount,
  trajectoriesOf,
  withColumn,
} from '../trajectories.ts';

const LARGEST_CREDIT = 10;
const EPSILON = 1e-6;

interface State {
  /** The mean reward of each of the last `window` steps. */
  history: number[];
  /** How far this step's mean reward is above `history`, in standard deviations. Zero until the window is full. */
  gain: number;
  /** The previous step's answers with a non-zero advantage, normalised within their groups. */
  previous: Trajectory[];
  /**
   * The share of the previous step's tokens that are in `previous`. It scales the loss as if the answers with zero
   * advantage, which are not stored, were still in the denominator.
   */
  share: number;
}

function gainOver(history: number[], reward: number): number {
  const centre = mean(history);
  const spread = Math.sqrt(mean(history.map((past) => (past - centre) ** 2)));
  const gain = (reward - centre) / (spread > EPSILON ? spread : 1);
  return Math.abs(gain) > EPSILON ? gain : 0;
}

function rescaled(trajectory: Trajectory, change: (advantage: number) => number): Trajectory {
  return withColumn(trajectory, 'advantage', trajectory.columns.advantage!.map(change));
}

/** Scales a group's advantages so that their mean absolute value is 1. */
function normalised({ trajectories }: Group): Trajectory[] {
  const factor = trajectories.length / (sum(trajectories.map(advantageSize)) + EPSILON);
  return trajectories.map((trajectory) => rescaled(trajectory, (advantage) => advantage * factor));
}

/** The loss of the extra update. Unlike PPO's clip, it caps the ratio from above for either sign of the advantage. */
function retrospectiveLoss(input: LossInput): LossValue {
  const [credits, ratios] = [input.trajectory.columns.advantage!, ratiosOf(input)];
  return {
    value: -sum(ratios.map((ratio, t) => credits[t]! * Math.min(ratio, 1 + CLIP))),
    weights: ratios.map((ratio, t) => (ratio > 1 + CLIP ? 0 : credits[t]! * ratio)),
  };
}

export const pipo = defineMethod({
  name: 'pipo',
  summary: "When the reward rises above its recent mean, take an extra update on the previous step's answers",
  source: {
    paper: 'PIPO',
    basis: "authors' code",
    notes: "The extra update comes first, and its ratios are taken against the sampler's logprobs.",
  },
  stages: ['rl'],
  options: z.strictObject({
    window: z
      .int()
      .positive()
      .max(LIMITS.steps)
      .default(8)
      .describe('How many past steps the reward is compared with. The method does nothing until that many have run'),
    undo: z
      .number()
      .min(0)
      .max(LIMITS.coefficient)
      .default(0)
      .describe('The weight of the opposite update, taken when the reward falls'),
  }),
  state: (): State => ({ history: [], gain: 0, previous: [], share: 0 }),
  hooks: {
    async observe(groups, { options: { window }, state, measure }, next) {
      const rewards = groups.flatMap(rewardsOf);
      const isReady = rewards.length > 0 && state.history.length >= window;
      state.gain = isReady ? gainOver(state.history, mean(rewards)) : 0;
      if (rewards.length > 0) state.history = [...state.history, mean(rewards)].slice(-window);
      measure('rewardGain', state.gain);
      await next(groups);
    },
    async batcher(groups, { options: { undo }, state }, next) {
      const { gain, previous, share } = state;
      const graded = filterTrajectories(groups, isGraded);
      state.previous = graded.flatMap(normalised).filter(hasAdvantage).filter(isReplayable).map(forReplay);
      state.share = tokenCount(state.previous) / Math.max(1, tokenCount(trajectoriesOf(graded)));

      const updates = await next(groups);
      const coefficient = share * (gain < 0 ? undo : 1);
      if (gain === 0 || coefficient === 0) return updates;
      const credit = (advantage: number) => Math.max(-LARGEST_CREDIT, Math.min(LARGEST_CREDIT, gain * advantage));
      const trajectories = previous.map((trajectory) => rescaled(trajectory, credit));
      return [[{ trajectories, coefficient, loss: retrospectiveLoss }], ...updates];
    },
  },
});
