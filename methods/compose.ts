import type { HookName, Hooks } from '../core/interfaces/method.ts';
import type { TrainingSettings } from '../core/runs/plan.ts';
import { groupAdvantages } from './advantages/grpo.ts';
import { turnCredit } from './advantages/turn-credit.ts';
import { overTokens } from './aggregation/token-mean.ts';
import { crossEntropy, nextInEpoch, oneUpdate, rewardsFromVerdicts, sampleAndVerify } from './base-hooks.ts';
import { ppoClip } from './losses/ppo-clip.ts';
import type { ChosenMethod } from './registry.ts';
import { fromTraces } from './rollouts/traces.ts';

/** Each method's state, by its name. */
export type MethodStates = Record<string, unknown>;

const shared = {
  traces: async (tasks) => tasks,
  start: async () => ({}),
  selector: nextInEpoch,
  reward: rewardsFromVerdicts,
  observe: async () => {},
  batcher: oneUpdate,
  aggregate: overTokens,
  prepare: async (update) => update,
  control: async () => ({}),
  review: async () => ({}),
} satisfies Partial<Hooks>;

/** What a stage does with no method: supervised fine-tuning, or GRPO. */
const bases: Record<TrainingSettings['kind'], Hooks> = {
  distill: { ...shared, rollout: fromTraces, advantage: async (groups) => groups, loss: crossEntropy },
  rl: { ...shared, rollout: sampleAndVerify, advantage: groupAdvantages, loss: ppoClip },
};

// The hooks differ only in types that this file passes along unread.
type AnyHook = (input: unknown, context: object) => unknown;
type AnyWrapper = (input: unknown, context: object, next: (input: unknown) => unknown) => unknown;

/** The first method is outermost, unless another surrounds the hook. One that replaces it takes the base's place. */
export function composeHooks(
  kind: TrainingSettings['kind'],
  chosen: readonly ChosenMethod[],
  states: MethodStates,
): Hooks {
  for (const { method, options } of chosen) states[method.name] ??= method.state?.(options);
  const compose = (name: HookName): AnyHook => {
    const depth = ({ method }: ChosenMethod): number =>
      method.replaces?.includes(name) ? 1 : method.surrounds?.includes(name) ? -1 : 0;
    return [{ method: turnCredit, options: {} }, ...chosen]
      .toSorted((a, b) => depth(a) - depth(b))
      .reduceRight((inner: AnyHook, { method, options }) => {
        const wrapper = method.hooks[name] as AnyWrapper | undefined;
        if (!wrapper) return inner;
        const own = { options, state: states[method.name] };
        return (input, context) => wrapper(input, { ...context, ...own }, (passed) => inner(passed, context));
      }, bases[kind][name] as AnyHook);
  };
  return Object.fromEntries(Object.keys(bases[kind]).map((name) => [name, compose(name as HookName)])) as Hooks;
}
