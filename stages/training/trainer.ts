import type { Hooks, StepContext, Update } from '../../core/method.ts';
import type { Metrics } from '../../core/records.ts';
import { mean, sum } from '../../core/statistics.ts';
import type { Group } from '../../core/trajectory.ts';
import { composeHooks } from '../../methods/compose.ts';
import type { ChosenMethod } from '../../methods/registry.ts';
import { stopwatch } from '../attempt/pace.ts';
import { POLICY } from './checkpointer.ts';
import { collectContext, epochOrder, sequenceOf, stepContext, type Training } from './contexts.ts';
import { examine } from './health.ts';
import type { Trainer } from './loop.ts';
import { collectedMetrics } from './metrics.ts';
import { rateShare, tasksPerStep } from './schedule.ts';

const ADAM_EPSILON = 1e-8;

/** Through JSON, so that a state is the same whether or not it has been through a checkpoint. */
const copyOf = <T>(state: T): T => JSON.parse(JSON.stringify(state));

interface Watcher {
  /** The peak learning rate that a control has set for a step, if any has. */
  rateAt(step: number): number | undefined;
  /** Called between batches, so that a long step does not look hung. */
  onBatch(): void;
}

/** Adds an update's gradient. Returns its loss, and how far the trainer's logprobs are from the sampler's. */
async function accumulate(
  { engine, settings, attempt }: Training,
  update: Update,
  stageLoss: (input: Parameters<Hooks['loss']>[0]) => ReturnType<Hooks['loss']>,
  onBatch: () => void,
): Promise<{ loss: number; gaps: number[] }> {
  const items = update.flatMap((term) => term.trajectories.map((trajectory) => ({ term, trajectory })));
  const losses = items.map(() => 0);
  const gaps: number[] = [];
  if (items.length === 0) return { loss: 0, gaps };
  await engine.accumulate(
    {
      name: POLICY,
      sequences: items.map(({ trajectory }) => sequenceOf(trajectory)),
      microBatch: settings.microBatch,
      weigh(index, scores) {
        onBatch();
        const { term, trajectory } = items[index]!;
        const scale = term.coefficient / term.denominator;
        const { value, weights } = (term.loss ?? stageLoss)({ ...scores, trajectory });
        losses[index] = value * scale;
        const { sampler } = trajectory.columns;
        if (sampler) gaps.push(mean(sampler.map((logprob, i) => Math.abs(logprob - scores.logprobs[i]!))));
        return weights.map((weight) => weight * scale);
      },
    },
    attempt.signal,
  );
  return { loss: sum(losses), gaps };
}

/** Each answer's mean advantage, for `temper rollouts`. */
function advantagesOf(groups: Group[]): number[][] | undefined {
  if (!groups.some((group) => group.trajectories.some(({ columns }) => columns.advantage))) return undefined;
  return groups.map((group) =>
    group.trajectories.map(({ columns }) => Number(mean(columns.advantage ?? []).toPrecision(4))),
  );
}

/** The two halves of a step, from a stage's hooks. */
export function createTrainer(training: Training, methods: ChosenMethod[], { rateAt, onBatch }: Watcher): Trainer {
  const { attempt, engine, settings, steps } = training;
  const draw = epochOrder(training);

  async function applyUpdates(
    updates: Update[],
    hooks: Hooks,
    context: StepContext,
    learningRate: number,
    beforeUpdate: () => void,
  ): Promise<Metrics> {
    const { beta1, beta2, weightDecay, maxGradNorm } = settings;
    const adam = { learningRate, beta1, beta2, weightDecay, maxGradNorm, epsilon: ADAM_EPSILON };
    const results = [];
    for (const update of updates) {
      const measured = await accumulate(training, update, (input) => hooks.loss(input, context), onBatch);
      beforeUpdate();
      results.push({ ...measured, ...(await engine.step(POLICY, adam)) });
    }
    const finite = results.filter(({ gradNorm }) => Number.isFinite(gradNorm));
    const gaps = finite[0]?.gaps ?? [];
    return {
      loss: mean(finite.map(({ loss }) => loss)),
      gradNorm: mean(finite.map(({ gradNorm }) => gradNorm)),
      ...(gaps.length > 0 && { samplerGap: mean(gaps) }),
      ...(finite.length < results.length && { refusedUpdates: results.length - finite.length }),
    };
  }

  return {
    async collect(step, state) {
      const elapsed = stopwatch();
      const measured: Metrics = {};
      const hooks = composeHooks(settings.kind, methods, copyOf(state.methods));
      const context = collectContext(training, step, measured, { draw, onBatch });
      const tasks = await hooks.selector(tasksPerStep(settings), context);
      const groups = await hooks.reward(await hooks.rollout(tasks, context), context);
      const learningRate = (rateAt(step) ?? settings.learningRate) * state.rateScale * rateShare(settings, step, steps);
      return { groups, learningRate, metrics: { ...collectedMetrics(groups), ...measured, collectSeconds: elapsed() } };
    },

    async learn({ groups, learningRate, metrics: collected }, state, beforeUpdate) {
      const step = state.step + 1;
      const [metrics, states] = [{} as Metrics, copyOf(state.methods)];
      const hooks = composeHooks(settings.kind, methods, states);
      const context = stepContext(training, step, metrics);
      await hooks.observe(groups, context);
      const credited = await hooks.advantage(
        groups.filter((group) => group.discarded === undefined),
        context,
      );
      const updates = await hooks.batcher(credited, context);
      Object.assign(metrics, await applyUpdates(updates, hooks, context, learningRate, beforeUpdate));
      const { stop, scaleRate = 1 } = await hooks.control({ ...collected, ...metrics }, context);
      const health = examine(
        state.health,
        { ...collected, ...metrics },
        { name: attempt.stage.name, settings, step, steps },
      );
      const next = { step, methods: states, rateScale: state.rateScale * scaleRate, health, stopped: stop };
      return { state: next, learned: { step, metrics, advantages: advantagesOf(credited) } };
    },
  };
}
