import type { Group } from '../core/interfaces/trajectory.ts';
import { copyOf } from '../core/json.ts';
import type { Metrics } from '../core/runs/records.ts';
import { mean } from '../core/statistics.ts';
import { composeHooks } from '../methods/compose.ts';
import { aheadOf, type ChosenMethod } from '../methods/registry.ts';
import { batchDecoder, type Decoder } from '../sampling/decoder.ts';
import type { SharedDecoding } from './async/shared-decoding.ts';
import { versionFor } from './async/versions.ts';
import type { LoopState } from './checkpointer.ts';
import { collectContext, epochOrder, stepContext } from './contexts.ts';
import { policyDecoder } from './rollouts.ts';
import { tasksPerStep } from './schedule.ts';
import type { Training } from './training.ts';

/** A step whose hooks have run as far as they can before its turn: its first samples are ordered from the samplers. */
interface Begun {
  /** Lets it go on. */
  finish(): Promise<{ groups: Group[]; measured: Metrics }>;
}

/** The collect half of a step. With a lag, it is a function of the weights and the methods' state of an earlier one. */
export function createCollector(
  training: Training,
  methods: ChosenMethod[],
  shared: SharedDecoding | undefined,
): (step: number, state: LoopState) => Promise<{ groups: Group[]; measured: Metrics }> {
  const { settings, steps, versions } = training;
  const draw = epochOrder(training);
  const lag = aheadOf(methods, settings)?.lag ?? 0;
  const begun = new Map<number, Begun>();

  /** The step's metrics get the share of its batches that samplers did. */
  function sharedDecoder(through: SharedDecoding, step: number, measured: Metrics, turn: () => Promise<void>): Decoder {
    const [version, helped] = [versionFor(step, lag), [] as number[]];
    return batchDecoder(settings.sampleBatch, (batches, signal) =>
      through.decode({ step, version, batches, turn, signal }).map(async (batch) => {
        const { completions, bySampler } = await batch;
        helped.push(Number(bySampler));
        measured.samplerShare = mean(helped);
        return completions;
      }),
    );
  }

  async function begin(step: number, state: LoopState): Promise<Begun> {
    const [version, measured] = [versionFor(step, lag), {} as Metrics];
    let [pause, resume] = [(): void => {}, (): void => {}];
    const paused = new Promise<void>((resolve) => {
      pause = resolve;
    });
    const resumed = new Promise<void>((resolve) => {
      resume = resolve;
    });
    const turn = (): Promise<void> => {
      pause();
      return resumed;
    };
    const decoder = shared && sharedDecoder(shared, step, measured, turn);
    const hooks = composeHooks(settings.kind, methods, copyOf((lag > 0 ? versions.at(version) : state).methods));
    const base = stepContext(training, step, measured, version);
    const sampling = { version, turn, decoder: () => decoder ?? policyDecoder(training, version) };
    const context = collectContext(training, base, { draw, ...hooks }, sampling);
    const collected = context
      .select(tasksPerStep(settings))
      .then(async (tasks) => hooks.reward(await hooks.rollout(tasks, context), context));
    await Promise.race([paused, collected]);
    return {
      async finish() {
        resume();
        return { groups: await collected, measured };
      },
    };
  }

  return async (step, state) => {
    await shared?.release(step - 1, versionFor(step, lag));
    const last = shared ? Math.max(step, Math.min(step + lag, steps)) : step;
    for (let later = step; later <= last; later++) if (!begun.has(later)) begun.set(later, await begin(later, state));
    const own = begun.get(step)!;
    begun.delete(step);
    return own.finish();
  };
}
