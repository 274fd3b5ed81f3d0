/** What hooks are handed. */
import type { Engine, SampleRequest, Sequence } from '../../core/engine.ts';
import type { CollectContext, StepContext } from '../../core/method.ts';
import type { TrainingSettings } from '../../core/plan.ts';
import { Random, seedOf } from '../../core/random.ts';
import type { Metrics } from '../../core/records.ts';
import type { Task } from '../../core/task.ts';
import { type Group, responsePositions, type Trajectory } from '../../core/trajectory.ts';
import { sha256 } from '../../infra/files.ts';
import { batchesOf, CUT_OFF_VERDICT } from '../answering.ts';
import type { Attempt } from '../attempt/attempt.ts';
import type { ModelText } from '../attempt/models.ts';
import { POLICY } from './checkpointer.ts';

/** What stays the same from step to step. */
export interface Training {
  attempt: Attempt;
  engine: Engine;
  settings: TrainingSettings;
  seed: number;
  steps: number;
  text: ModelText;
  tasks: readonly Task[];
}

export function sequenceOf({ tokens, positions, temperature, promptLength }: Trajectory): Sequence {
  const targets = positions.map((position) => tokens[position]!);
  return { tokens, positions, targets, temperature, sharedPrefix: promptLength };
}

export function stepContext(training: Training, step: number, metrics: Metrics): StepContext {
  const { attempt, engine, settings, seed, steps, text } = training;
  return {
    step,
    steps,
    settings,
    random: (...coordinates) => new Random(seed, attempt.stage.name, step, 'hook', ...coordinates),
    chat: text.chat,
    score(trajectories) {
      const call = {
        model: { name: POLICY },
        sequences: trajectories.map(sequenceOf),
        microBatch: settings.microBatch,
      };
      return engine.score(call, attempt.signal);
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

/** Each batch is a part, keyed by what was asked, so that a step longer than a worker's life still gets done. */
function sampler(
  { attempt, engine, settings, seed, text }: Training,
  step: number,
  onBatch: () => void,
): CollectContext['sample'] {
  let calls = 0;
  return async (
    tasks,
    { samples = settings.samples, maxTokens = settings.maxTokens, temperature = settings.temperature } = {},
  ) => {
    const call = calls++;
    const requests = tasks.map((task, i): SampleRequest => {
      const { stopTokens } = text.chat(task);
      const prefix = text.chat(task).promptTokens(task.prompt);
      const room = Math.min(maxTokens, settings.maxLength - prefix.length);
      return {
        prefix,
        count: samples,
        maxTokens: room,
        temperature,
        stopTokens,
        seed: seedOf(seed, attempt.stage.name, step, call, i),
      };
    });
    const completions = [];
    for (const batch of batchesOf(requests, samples, settings.sampleBatch)) {
      onBatch();
      const work = () => engine.sample({ models: [{ name: POLICY }], requests: batch }, attempt.signal);
      completions.push(...(await attempt.parts.once(`sample ${sha256(JSON.stringify(batch))}`, work)));
    }
    return completions.map((own, i): Group => {
      const [task, { prefix }] = [tasks[i]!, requests[i]!];
      const trajectories = own.map(({ tokens, logprobs, entropies, stop }) => ({
        tokens: [...prefix, ...tokens],
        promptLength: prefix.length,
        positions: responsePositions(prefix.length, tokens.length),
        text: text.chat(task).responseText(task.prompt, tokens),
        stop,
        temperature: temperature || 1,
        version: step - 1,
        columns: { sampler: logprobs, entropy: entropies },
      }));
      return { task, trajectories };
    });
  };
}

function verifier({ attempt: { grader }, settings }: Training, step: number): CollectContext['verify'] {
  const rules = settings.kind === 'rl' ? settings : undefined;
  return async (groups) => {
    const cases = groups.flatMap(({ task, trajectories }) =>
      trajectories.map(({ text }) => ({ task, response: text })),
    );
    const asked = sha256(JSON.stringify(cases.map(({ task, response }) => [task.id, response])));
    const verdicts = await grader.verdicts(`${step} ${asked}`, settings.data, cases, rules?.maxErrorShare);
    const judged = (trajectory: Trajectory): Trajectory => {
      const verdict = verdicts.shift()!;
      return {
        ...trajectory,
        verdict: trajectory.stop === 'length' && rules?.cutOff === 'wrong' ? CUT_OFF_VERDICT : verdict,
      };
    };
    return groups.map((group) => ({ ...group, trajectories: group.trajectories.map(judged) }));
  };
}

export function collectContext(
  training: Training,
  step: number,
  metrics: Metrics,
  { draw, onBatch }: { draw: CollectContext['draw']; onBatch: () => void },
): CollectContext {
  const own = {
    tasks: training.tasks,
    draw,
    sample: sampler(training, step, onBatch),
    verify: verifier(training, step),
  };
  return { ...stepContext(training, step, metrics), ...own };
}
