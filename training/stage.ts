import type { Attempt } from '../attempts/attempt.ts';
import type { ModelText } from '../attempts/models.ts';
import { DamagedError } from '../core/errors.ts';
import type { TrainingSettings } from '../core/runs/plan.ts';
import type { Metrics, StageOutput } from '../core/runs/records.ts';
import { mean } from '../core/statistics.ts';
import { loadPlugins } from '../infra/plugins.ts';
import { aheadOf, plannedMethods } from '../methods/registry.ts';
import { readOutline } from '../models/outline.ts';
import { trainedWeights } from '../planning/storage.ts';
import { SharedDecoding } from './async/shared-decoding.ts';
import { Versions } from './async/versions.ts';
import type { LoopState } from './checkpointer.ts';
import { Checkpointer } from './checkpointer.ts';
import type { Examples } from './examples.ts';
import { trainingExamples } from './examples.ts';
import { Journal } from './journal.ts';
import { keptFile } from './kept-weights.ts';
import { type Trainer, train } from './loop.ts';
import { loraOf, POLICY, startingModel, trainedModel } from './policy.ts';
import { createReporter } from './reporter.ts';
import { isSnapshotStep, stepCount } from './schedule.ts';
import { modelRoles, taskSources } from './sources.ts';
import { createTrainer } from './trainer.ts';
import type { Training } from './training.ts';

/** Each step is taken under the settings of its era, so a fork learns the steps that it inherits as its parent did. */
async function trainerOf(
  training: Training,
  shared: SharedDecoding | undefined,
  rateAt: (step: number) => number | undefined,
): Promise<Trainer> {
  const { methods } = await loadPlugins(training.attempt.plugins);
  const present = { lastStep: Number.POSITIVE_INFINITY, seed: training.seed, settings: training.settings };
  const eras = [...(training.attempt.stage.eras ?? []), present].map(({ lastStep, seed, settings }) => {
    const own = { ...training, settings, seed, steps: stepCount(settings, training.tasks.length) };
    return { lastStep, trainer: createTrainer(own, plannedMethods(settings, methods), shared, rateAt) };
  });
  const at = (step: number): Trainer => eras.find(({ lastStep }) => step <= lastStep)!.trainer;
  return {
    start: (state) => at(1).start(state),
    collect: (step, state) => at(step).collect(step, state),
    learn: (collected, state, beforeUpdate) => at(state.step + 1).learn(collected, state, beforeUpdate),
  };
}

/** The most that sampling runs ahead in any era, if it ever does. */
async function longestLag({ stage, plugins }: Attempt<TrainingSettings>): Promise<number | undefined> {
  const { methods } = await loadPlugins(plugins);
  const all = [stage, ...(stage.eras ?? [])].map(({ settings }) => settings);
  const lags = all.flatMap((settings) => aheadOf(plannedMethods(settings, methods), settings)?.lag ?? []);
  return lags.length > 0 ? Math.max(...lags) : undefined;
}

function summaryOf(state: LoopState, steps: number): Record<string, unknown> {
  const { step, stopped, best, atStart } = state;
  const { recent, collapsedAt } = state.health;
  const lately = (name: string): number | undefined =>
    recent.some((metrics) => name in metrics) ? mean(recent.flatMap((metrics) => metrics[name] ?? [])) : undefined;
  const early = step < steps ? (stopped ?? 'finished on request') : undefined;
  return {
    steps: step,
    stoppedEarly: early,
    keptStep: best,
    collapsedAt,
    atStart,
    reward: lately('reward'),
    loss: lately('loss'),
  };
}

/** It hands on the very model that it was given, and leaves no snapshot to extrapolate from. */
function skipped({ inputs, stage }: Attempt, reason: string, atStart?: Metrics): StageOutput {
  const model = inputs[stage.models.start!]!.model!;
  return { summary: { skipped: reason, steps: 0, atStart }, model, trajectory: { start: model, snapshots: [] } };
}

/** Prepares the model and the tasks that `candidates` offers, runs the loop, and stores the trained model. */
export async function trainingStage(
  attempt: Attempt<TrainingSettings>,
  candidates: (text: ModelText) => Promise<Examples>,
): Promise<StageOutput> {
  const { plan, claim, models, signal } = attempt;
  const { settings } = attempt.stage;
  const start = await startingModel(attempt);
  const text = await models.text(start.files, settings, settings.data);
  const { tasks, dropped } = await trainingExamples(attempt, text, await candidates(text));
  if (tasks.length === 0 && 'rollouts' in settings)
    return skipped(attempt, `${settings.rollouts} has no correct answer to train on`);
  const steps = stepCount(settings, tasks.length);

  attempt.progress({ doing: 'loading the model' });
  const folder = await models.folder(start.files);
  const architecture = await readOutline(folder);
  const open = () => models.open(POLICY, { folder, train: { lora: loraOf(attempt) } });
  const engine = await open();
  const journal = new Journal(attempt);
  const versions = new Versions(attempt, engine.learner, start.files, await longestLag(attempt));
  const checkpointer = new Checkpointer(attempt, engine.learner, versions, {
    steps,
    trainedWeights: trainedWeights(architecture, plan.recipe.lora),
  });
  const { onStep, onBatch } = createReporter(attempt, steps);
  const [modelOf, environments] = [modelRoles(attempt, start), await taskSources(attempt, text)];
  const mailbox = attempt.stage.samplers?.count ? attempt.mailbox : undefined;
  const shared = mailbox && (await SharedDecoding.open({ attempt, engine, settings, versions, onBatch }, mailbox));
  const training = {
    attempt,
    engine,
    settings,
    seed: plan.recipe.seed,
    steps,
    text,
    tasks,
    environments,
    versions,
    modelOf,
    onBatch,
  };
  const trainer = await trainerOf(training, shared, (step) => journal.rateAt(step));

  /** Starts again from before any snapshot that turns out damaged, which takes it again. */
  async function trainFromBefore(step?: number): Promise<LoopState> {
    const restored = await checkpointer.restore(step);
    await journal.rewindTo(restored.step);
    const ended = await train({ steps, trainer, journal, checkpointer, versions, signal, onStep }, restored).catch(
      (error) => (error instanceof DamagedError ? error : Promise.reject(error)),
    );
    const damaged = await checkpointer.firstDamagedSnapshot();
    if (damaged === undefined || damaged === step) return ended instanceof DamagedError ? Promise.reject(ended) : ended;
    attempt.warn(`The snapshot of step ${damaged} was damaged, and was made again from the journal.`);
    await engine.close(POLICY);
    await open();
    return trainFromBefore(damaged);
  }
  const state = await trainFromBefore();
  for (const warning of Object.values(state.health.warnings)) attempt.warn(warning);
  if (state.step === 0 && state.stopped !== undefined) return skipped(attempt, state.stopped, state.atStart);

  attempt.progress({ doing: 'storing the model' });
  const last = state.best ?? state.step;
  if (last < state.step) await engine.learner.load(POLICY, { weights: await keptFile(training, last) }, signal);
  const weights = await checkpointer.saveWeights('trained.safetensors', signal);
  const earlier = Object.entries(claim.state.snapshots).map(([step, blob]) => ({ step: Number(step), blob }));
  // Which of the methods' own snapshots are left depends on when checkpoints fell.
  const isRegular = (step: number): boolean => !state.kept || isSnapshotStep(settings, step, steps);
  const snapshots = [...earlier.filter(({ step }) => step < last && isRegular(step)), { step: last, blob: weights }];
  return {
    summary: { ...summaryOf(state, steps), tasks: tasks.length, dropped },
    model: await trainedModel(attempt, start, architecture, weights),
    trajectory: settings.snapshots ? { start, snapshots: snapshots.filter(({ step }) => step > 0) } : undefined,
  };
}
