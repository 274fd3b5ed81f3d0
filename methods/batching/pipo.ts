import { z } from 'zod';
import { defineMethod, type LossInput, type LossValue } from '../../core/interfaces/method.ts';
import type { Group, Trajectory } from '../../core/interfaces/trajectory.ts';
import { LIMITS } from '../../core/recipe/limits.ts';
import { mean, sum } from '../../core/statistics.ts';
import { CLIP, ratiosOf } from '../losses/ppo-clip.ts';
import {
  advantageSize,
  forReplay,
  hasAdvantage,
  isGraded,
  isReplayable,
  keeping,
  rewardsOf,
  tokenCount,
  trajectoriesOf,
  withColumn,
} from '../trajectories.ts';

const LARGEST_CREDIT = 10;
const EPSILON = 1e-6;

interface State {
  /** The latest steps' mean rewards. */
  history: number[];
  /** How far this step's is above them, in standard deviations. Zero until the window is full. */
  gain: number;
  previous: Trajectory[];
  /** The share of the previous step's tokens that are in `previous`. Ties are left out, but still dilute the loss. */
  share: number;
}

function gainOver(history: number[], reward: number): number {
  const centre = mean(history);
  const spread = Math.sqrt(mean(history.map((past) => (past - centre) ** 2)));
  const gain = (reward - centre) / (spread > EPSILON ? spread : 1);
  return Math.abs(gain) > EPSILON ? gain : 0;
}

function rescaled(own: Trajectory, change: (advantage: number) => number): Trajectory {
  return withColumn(own, 'advantage', own.columns.advantage!.map(change));
}

/** Scales a group's advantages to a mean size of 1. */
function normalised({ trajectories }: Group): Trajectory[] {
  const factor = trajectories.length / (sum(trajectories.map(advantageSize)) + EPSILON);
  return trajectories.map((own) => rescaled(own, (advantage) => advantage * factor));
}

/** Unlike PPO's, it is capped from above whatever the credit's sign. */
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
      .describe('The steps that a reward is compared with. Until then it is idle'),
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
      const graded = keeping(groups, isGraded);
      state.previous = graded.flatMap(normalised).filter(hasAdvantage).filter(isReplayable).map(forReplay);
      state.share = tokenCount(state.previous) / Math.max(1, tokenCount(trajectoriesOf(graded)));

      const updates = await next(groups);
      const coefficient = share * (gain < 0 ? undo : 1);
      if (gain === 0 || coefficient === 0) return updates;
      const credit = (advantage: number) => Math.max(-LARGEST_CREDIT, Math.min(LARGEST_CREDIT, gain * advantage));
      const trajectories = previous.map((own) => rescaled(own, credit));
      return [[{ trajectories, coefficient, loss: retrospectiveLoss }], ...updates];
    },
  },
});
