import { stopwatch } from '../attempts/pace.ts';
import type { Decision } from '../core/interfaces/method.ts';
import type { Group } from '../core/interfaces/trajectory.ts';
import { copyOf } from '../core/json.ts';
import type { Metrics } from '../core/runs/records.ts';
import { mean } from '../core/statistics.ts';
import { withTurnCredit } from '../methods/advantages/turn-credit.ts';
import { composeHooks } from '../methods/compose.ts';
import type { ChosenMethod } from '../methods/registry.ts';
import type { SharedDecoding } from './async/shared-decoding.ts';
import type { LoopState } from './checkpointer.ts';
import { createCollector } from './collector.ts';
import { controlContext, stepContext } from './contexts.ts';
import { examine } from './health.ts';
import { changeWeights } from './kept-weights.ts';
import type { Trainer } from './loop.ts';
import { collectedMetrics } from './metrics.ts';
import { rateShare } from './schedule.ts';
import type { Training } from './training.ts';
import { applyUpdates } from './updates.ts';

/** Each answer's mean advantage, for `temper rollouts`. */
function advantagesOf(groups: Group[]): number[][] | undefined {
  if (!groups.some((group) => group.trajectories.some(({ columns }) => columns.advantage))) return undefined;
  return groups.map((group) =>
    group.trajectories.map(({ columns }) => Number(mean(columns.advantage ?? []).toPrecision(4))),
  );
}

function afterDecision(state: LoopState, decision: Decision, warnings: string[], methods: ChosenMethod[]): LoopState {
  const { stop, scaleRate = 1, best = state.best } = decision;
  const health = { ...state.health, warnings: { ...state.health.warnings } };
  for (const warning of warnings) health.warnings[warning] = warning;
  const wanted = [
    ...methods.flatMap(({ method }) => method.keeps?.(state.methods[method.name]) ?? []),
    best ?? [],
  ].flat();
  const kept = wanted.length > 0 || state.kept ? wanted : undefined;
  return { ...state, health, rateScale: state.rateScale * scaleRate, stopped: stop, kept, best };
}

/** The halves of a step, from a stage's hooks. `rateAt` is the peak learning rate that a control has set, if any has. */
export function createTrainer(
  training: Training,
  methods: ChosenMethod[],
  shared: SharedDecoding | undefined,
  rateAt: (step: number) => number | undefined,
): Trainer {
  const { attempt, settings, steps } = training;
  const collect = createCollector(training, methods, shared);
  const trainsTies = methods.some(({ method }) => method.trainsTies);

  return {
    async start(state) {
      const [metrics, states, warnings] = [{} as Metrics, copyOf(state.methods), [] as string[]];
      const context = controlContext(training, stepContext(training, 0, metrics), (warning) => warnings.push(warning));
      const decision = await composeHooks(settings.kind, methods, states).start(undefined, context);
      const atStart = Object.keys(metrics).length > 0 ? metrics : undefined;
      return afterDecision({ ...state, methods: states, atStart }, decision, warnings, methods);
    },

    async collect(step, state) {
      const elapsed = stopwatch();
      const before = attempt.parts.commitSeconds;
      const { groups, measured } = await collect(step, state);
      if (attempt.parts.commitSeconds > before) measured.commitSeconds = attempt.parts.commitSeconds - before;
      const learningRate = (rateAt(step) ?? settings.learningRate) * state.rateScale * rateShare(settings, step, steps);
      return { groups, learningRate, metrics: { ...collectedMetrics(groups), ...measured, collectSeconds: elapsed() } };
    },

    async learn({ groups, learningRate, metrics: collected }, state, beforeUpdate) {
      const step = state.step + 1;
      const [metrics, states, warnings] = [{} as Metrics, copyOf(state.methods), [] as string[]];
      const hooks = composeHooks(settings.kind, methods, states);
      const context = stepContext(training, step, metrics);
      await hooks.observe(groups, context);
      const kept = groups.filter((group) => group.discarded === undefined);
      const advantaged = await hooks.advantage(kept, context);
      const credited = 'declared' in settings ? advantaged : withTurnCredit(advantaged);
      const learning = { training, hooks, context, trainsTies, learningRate, beforeUpdate };
      Object.assign(metrics, await applyUpdates(await hooks.batcher(credited, context), learning));

      const control = controlContext(training, context, (warning) => warnings.push(warning));
      const decision = await hooks.control({ ...collected, ...metrics }, control);
      await changeWeights(training, decision, beforeUpdate);
      const reviewed = await hooks.review({ ...collected, ...metrics }, control);
      const scaleRate = (decision.scaleRate ?? 1) * (reviewed.scaleRate ?? 1);
      const where = { name: attempt.stage.name, settings, step, steps, needsSignal: !trainsTies };
      const health = examine(state.health, { ...collected, ...metrics }, where);
      const decided = { ...decision, ...reviewed, scaleRate };
      const next = afterDecision({ ...state, step, methods: states, health }, decided, warnings, methods);
      return { state: next, learned: { step, metrics, advantages: advantagesOf(credited) } };
    },
  };
}
