import { BASE, type PlannedStage, type TrainingSettings } from '../../core/plan.ts';
import type { SpecOf } from '../../core/stage-specs.ts';
import { chooseMethods } from '../../methods/registry.ts';
import { loraTargets } from '../../models/adapter.ts';
import { currentModel, type Draft, dataInputs, modelStages, sampleTasks } from './draft.ts';
import { defaultMaxTokens, requireRoomToAnswer, sampleLengths, sizeDefaults } from './lengths.ts';
import type { SurveyedModel } from './models.ts';
import { at, mistake } from './place.ts';

type TrainingSpec = SpecOf<'distill' | 'rl'>;

const LEARNING_RATES = {
  distill: { new: 1e-3, lora: 2e-4, full: 2e-5 },
  rl: { new: 1e-4, lora: 2e-5, full: 1e-6 },
};

function withDefaults(draft: Draft, spec: TrainingSpec, { origin, architecture }: SurveyedModel): TrainingSettings {
  const { microBatch, sampleBatch } = sizeDefaults(architecture);
  const maxLength = spec.maxLength ?? architecture.context;
  const regime = 'init' in origin ? 'new' : draft.plan.recipe.lora ? 'lora' : 'full';
  return {
    ...spec,
    learningRate: spec.learningRate ?? LEARNING_RATES[spec.kind][regime],
    microBatch: spec.microBatch ?? microBatch,
    sampleBatch: spec.sampleBatch ?? sampleBatch,
    maxLength,
    maxTokens: spec.maxTokens ?? defaultMaxTokens(maxLength),
    snapshots: spec.snapshotEvery !== undefined,
  };
}

function checkSettings(place: string, settings: TrainingSettings, { architecture }: SurveyedModel): void {
  if (settings.steps !== undefined && settings.epochs !== undefined)
    throw mistake(place, 'give steps or epochs, not both.');
  if (settings.maxLength > architecture.context) {
    throw mistake(
      `${place}.maxLength`,
      `the model holds ${architecture.context} tokens, not ${settings.maxLength}. Lower it.`,
    );
  }
  if (settings.kind === 'rl' && settings.samples < 2 && settings.methods.length === 0) {
    throw mistake(`${place}.samples`, 'GRPO compares the answers to one prompt, so it needs at least 2.');
  }
}

async function teacherOf(draft: Draft, name: string, spec: TrainingSpec): Promise<string | undefined> {
  if (spec.kind !== 'distill' || spec.teacher === undefined) return undefined;
  const { teacher } = spec;
  if (teacher === BASE || modelStages(draft).some((stage) => stage.name === teacher)) return teacher as string;
  await at(`stages.${name}.teacher`, () => draft.addImport(`${name}.teacher`, teacher));
  return `${name}.teacher`;
}

async function checkLengths(
  draft: Draft,
  place: string,
  settings: TrainingSettings,
  model: SurveyedModel,
  teacher?: SurveyedModel,
): Promise<void> {
  const { data: dataset, maxLength, maxTokens } = settings;
  const lengths = await sampleLengths(draft, place, { model: teacher ?? model, settings, dataset });
  if (teacher) {
    return requireRoomToAnswer(place, lengths, maxTokens, {
      tokens: teacher.architecture.context,
      name: "the teacher's context",
    });
  }
  const limit = {
    tokens: maxLength,
    name: maxLength < model.architecture.context ? 'maxLength' : "the model's context",
  };
  if (settings.kind === 'rl') return requireRoomToAnswer(place, lengths, maxTokens, limit);
  if (sampleTasks(draft, dataset).every(({ task }) => task.traces.length === 0)) {
    const fix = `Name their column with datasets.${dataset}.columns.trace, or give the stage a teacher.`;
    throw mistake(`${place}.data`, `the first tasks of ${dataset} have no traces to train on. ${fix}`);
  }
  const totals = lengths.flatMap(({ prompt, trace }) => (trace === undefined ? [] : [prompt + trace]));
  if (totals.length > 0 && Math.min(...totals) > maxLength) {
    const shortest = `even the shortest of the first traces takes ${Math.min(...totals)} tokens with its prompt`;
    throw mistake(
      `${place}.maxLength`,
      `${shortest}, and ${limit.name} is ${maxLength}. Raise it: traces are never cut.`,
    );
  }
}

export async function planTraining(
  draft: Draft,
  name: string,
  spec: TrainingSpec,
): Promise<Omit<PlannedStage, 'plugins'>> {
  const place = `stages.${name}`;
  const data = dataInputs(draft, `${place}.data`, [spec.data]);
  const { stage: start, model } = currentModel(draft, place);
  const settings = withDefaults(draft, spec, model);
  checkSettings(place, settings, model);
  await at(`${place}.methods`, () => chooseMethods(settings, draft.methods));
  await at('lora.targets', () => loraTargets(model.architecture, draft.plan.recipe.lora?.targets));
  const teacher = await teacherOf(draft, name, spec);
  await checkLengths(draft, place, settings, model, teacher === undefined ? undefined : draft.models.get(teacher));
  draft.models.set(name, model);
  return { name, settings, models: { start, ...(teacher && { teacher }) }, data };
}
