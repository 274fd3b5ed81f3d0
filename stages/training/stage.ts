import type { TrainingSettings } from '../../core/plan.ts';
import type { StageOutput } from '../../core/records.ts';
import { mean } from '../../core/statistics.ts';
import { loadPlugins } from '../../infra/plugins.ts';
import { chooseMethods } from '../../methods/registry.ts';
import { readArchitecture } from '../../models/architecture.ts';
import type { Attempt } from '../attempt/attempt.ts';
import { trainedWeights } from '../sizes.ts';
import { Checkpointer, POLICY } from './checkpointer.ts';
import type { Training } from './contexts.ts';
import { trainingExamples } from './examples.ts';
import { Journal } from './journal.ts';
import { type LoopState, type Trainer, train } from './loop.ts';
import { loraOf, startingModel, trainedModel } from './policy.ts';
import { createReporter } from './reporter.ts';
import { stepCount } from './schedule.ts';
import { createTrainer } from './trainer.ts';

/** Each step is taken under the settings of its era, so a fork learns the steps that it inherits as its parent did. */
async function trainerOf(training: Training, watcher: Parameters<typeof createTrainer>[2]): Promise<Trainer> {
  const { methods } = await loadPlugins(training.attempt.plugins);
  const present = { lastStep: Number.POSITIVE_INFINITY, seed: training.seed, settings: training.settings };
  const eras = [...(training.attempt.stage.eras ?? []), present].map(({ lastStep, seed, settings }) => {
    const own = { ...training, settings, seed, steps: stepCount(settings, training.tasks.length) };
    return { lastStep, trainer: createTrainer(own, chooseMethods(settings, methods), watcher) };
  });
  const at = (step: number): Trainer => eras.find(({ lastStep }) => step <= lastStep)!.trainer;
  return {
    collect: (step, state) => at(step).collect(step, state),
    learn: (collected, state, beforeUpdate) => at(state.step + 1).learn(collected, state, beforeUpdate),
  };
}

function summaryOf({ step, stopped, health: { recent } }: LoopState, steps: number): Record<string, unknown> {
  const lately = (name: string): number | undefined =>
    recent.some((metrics) => name in metrics) ? mean(recent.flatMap((metrics) => metrics[name] ?? [])) : undefined;
  const early = step < steps ? (stopped ?? 'finished on request') : undefined;
  return { steps: step, stoppedEarly: early, reward: lately('reward'), loss: lately('loss') };
}

/** A distill or rl stage: prepares the model and the tasks, runs the loop, and stores what it leaves. */
export async function trainingStage(attempt: Attempt<TrainingSettings>): Promise<StageOutput> {
  const { plan, claim, models, signal } = attempt;
  const { settings } = attempt.stage;
  const start = await startingModel(attempt);
  const text = await models.text(start.files, settings, settings.data);
  const { tasks, dropped } = await trainingExamples(attempt, text);
  const steps = stepCount(settings, tasks.length);

  attempt.progress({ doing: 'loading the model' });
  const folder = await models.folder(start.files);
  const architecture = await readArchitecture(folder);
  const open = () => models.open(POLICY, { folder, train: { lora: loraOf(attempt) } });
  const engine = await open();
  const journal = new Journal(attempt);
  const checkpointer = new Checkpointer(attempt, engine, {
    steps,
    trainedWeights: trainedWeights(architecture, plan.recipe.lora),
  });
  const { onStep, onBatch } = createReporter(attempt, steps);
  const training = { attempt, engine, settings, seed: plan.recipe.seed, steps, text, tasks };
  const trainer = await trainerOf(training, { rateAt: (step) => journal.rateAt(step), onBatch });

  const trainFromBefore = async (step?: number): Promise<LoopState> => {
    const restored = await checkpointer.restore(step);
    await journal.rewindTo(restored.step);
    return train({ steps, trainer, journal, checkpointer, signal, onStep }, restored);
  };
  let state = await trainFromBefore();
  const damaged = await checkpointer.firstDamagedSnapshot();
  if (damaged !== undefined) {
    attempt.warn(`The snapshot of step ${damaged} was damaged, and was made again from the journal.`);
    await engine.close(POLICY);
    await open();
    state = await trainFromBefore(damaged);
  }
  for (const warning of Object.values(state.health.warnings)) attempt.warn(warning);

  attempt.progress({ doing: 'storing the model' });
  const weights = await checkpointer.saveWeights('trained.safetensors', signal);
  const earlier = Object.entries(claim.state.snapshots).map(([step, blob]) => ({ step: Number(step), blob }));
  const snapshots = [...earlier.filter(({ step }) => step < state.step), { step: state.step, blob: weights }];
  return {
    summary: { ...summaryOf(state, steps), tasks: tasks.length, dropped },
    model: await trainedModel(attempt, start, architecture, weights),
    trajectory: settings.snapshots ? { start, snapshots: snapshots.filter(({ step }) => step > 0) } : undefined,
  };
}
