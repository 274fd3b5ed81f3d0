import { copyOf } from '../../core/json.ts';
import type { CollectContext, StepContext } from '../../core/method.ts';
import type { Metrics } from '../../core/records.ts';
import type { Group } from '../../core/trajectory.ts';
import { composeHooks } from '../../methods/compose.ts';
import { aheadOf, type ChosenMethod } from '../../methods/registry.ts';
import { collectContext, epochOrder, stepContext } from './contexts.ts';
import { type Decode, decodeStep } from './decoding.ts';
import type { LoopState } from './loop.ts';
import { tasksPerStep } from './schedule.ts';
import type { Training } from './training.ts';
import { versionFor } from './versions.ts';

/** Ends a rehearsal. */
const ENOUGH = new Error('A later step was rehearsed as far as its first samples.');

/** The collect half of a step. With a lag, it is a function of the weights and the methods' state of an earlier one. */
export function createCollector(
  training: Training,
  methods: ChosenMethod[],
): (step: number, state: LoopState, measured: Metrics) => Promise<Group[]> {
  const { settings, steps, versions, shared } = training;
  const draw = epochOrder(training);
  const lag = aheadOf(methods, settings)?.lag ?? 0;
  let rehearsed = 0;

  async function collect(
    step: number,
    state: LoopState,
    measured: Metrics,
    decoder: (context: StepContext, version: number) => Decode,
    overrides?: Partial<CollectContext>,
  ): Promise<Group[]> {
    const version = versionFor(step, lag);
    const hooks = composeHooks(settings.kind, methods, copyOf((lag > 0 ? versions.at(version) : state).methods));
    const base = stepContext(training, step, measured, version);
    const context = collectContext(training, base, { draw, ...hooks }, { version, decode: decoder(base, version) });
    Object.assign(context, overrides);
    const tasks = await context.select(tasksPerStep(settings));
    return hooks.reward(await hooks.rollout(tasks, context), context);
  }

  /** Runs a later step's hooks until they ask for samples, and orders those. The step itself will ask for the same. */
  async function rehearse(step: number, state: LoopState): Promise<void> {
    const stop = (): Promise<never> => Promise.reject(ENOUGH);
    const order = (_: StepContext, version: number): Decode => {
      return (batches) => shared!.order(step, version, batches).then(stop);
    };
    await collect(step, state, {}, order, { verify: stop }).catch((error) => {
      if (error !== ENOUGH) throw error;
    });
  }

  return async (step, state, measured) => {
    await shared?.release(step - 1, versionFor(step, lag));
    const last = shared && lag > 0 ? Math.min(step + lag, steps) : 0;
    for (rehearsed = Math.max(rehearsed, step - 1); rehearsed < last; ) await rehearse(++rehearsed, state);
    return collect(step, state, measured, (context, version) => decodeStep(training, context, version));
  };
}
