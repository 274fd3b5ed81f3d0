/** What hooks are handed. */
import type { ModelUse } from '../core/interfaces/engine.ts';
import type { CollectContext, ControlContext, Hooks, ModelRole, StepContext } from '../core/interfaces/method.ts';
import { Random } from '../core/random.ts';
import type { Metrics } from '../core/runs/records.ts';
import type { Task } from '../core/text/task.ts';
import { policyDecoder, type RolloutSetting, rollouts } from './rollouts.ts';
import { sequenceOf, tokenScoresOf } from './sequences.ts';
import type { Training } from './training.ts';

/** With a `version`, the policy is as it was after so many steps. */
export function stepContext(training: Training, step: number, metrics: Metrics, version?: number): StepContext {
  const { attempt, engine, settings, seed, steps, text, versions, onBatch } = training;
  const modelOf = (role: ModelRole): Promise<ModelUse> =>
    role === 'policy' && version !== undefined ? versions.model(version) : training.modelOf(role);
  return {
    step,
    steps,
    settings,
    random: (...coordinates) => new Random(seed, attempt.stage.name, step, 'hook', ...coordinates),
    chat: text.chat,
    async score(trajectories, { model = 'policy', topK } = {}) {
      onBatch();
      const scored = trajectories.filter(({ positions }) => positions.length > 0);
      const { microBatch, microBatchTokens } = settings;
      const call = { sequences: scored.map(sequenceOf), microBatch, microBatchTokens, topK, onProgress: onBatch };
      const scores =
        scored.length > 0 ? await engine.learner.score({ ...call, model: await modelOf(model) }, attempt.signal) : [];
      const none = { logprobs: [], entropies: [], top: [] };
      return trajectories.map((own) => tokenScoresOf(own, own.positions.length > 0 ? scores.shift()! : none));
    },
    measure(name, value) {
      if (Number.isFinite(value)) metrics[name] = value;
    },
  };
}

/** Draws from an endless sequence of epochs, each in an order of its own. */
export function epochOrder({ attempt, seed, tasks }: Training): CollectContext['draw'] {
  let current: { epoch: number; order: Task[] } | undefined;
  const taskAt = (position: number): Task => {
    const epoch = Math.floor(position / tasks.length);
    if (current?.epoch !== epoch)
      current = { epoch, order: new Random(seed, attempt.stage.name, 'epoch', epoch).shuffled(tasks) };
    return current.order[position % tasks.length]!;
  };
  return (start, count) => Array.from({ length: count }, (_, i) => taskAt(start + i));
}

export function collectContext(
  training: Training,
  base: StepContext,
  { draw, selector }: Pick<CollectContext, 'draw'> & Pick<Hooks, 'selector'>,
  sampling: Pick<RolloutSetting, 'version' | 'decoder' | 'turn'>,
): CollectContext {
  let rounds = 0;
  const context: CollectContext = {
    ...base,
    tasks: training.tasks,
    environments: training.environments,
    round: 0,
    draw,
    select(count) {
      const round = rounds++;
      return selector(count, { ...context, round, random: (...coordinates) => base.random(round, ...coordinates) });
    },
    ...rollouts(training, {
      ...sampling,
      step: base.step,
      coordinate: base.step,
      onSampled: (tokens) => base.measure('sampledTokens', tokens),
    }),
    judge: training.attempt.data.ask,
  };
  return context;
}

export function controlContext(training: Training, base: StepContext, warn: ControlContext['warn']): ControlContext {
  const { attempt, settings, seed, tasks } = training;
  return {
    ...base,
    warn,
    async probe({ split, limit, samples, temperature }) {
      const all = split === 'train' ? tasks : await attempt.data.tasks(settings.data, 'validation');
      const chosen = new Random(seed, attempt.stage.name, 'probe').shuffled(all).slice(0, limit);
      const { step } = base;
      const decoder = () => policyDecoder(training, step);
      const { sampleAndVerify } = rollouts(training, { step, version: step, coordinate: 'probe', decoder });
      const groups = await sampleAndVerify(chosen, { samples, temperature: temperature ?? settings.temperature });
      await attempt.parts.commit();
      return groups;
    },
  };
}
