import { isEndpoint } from '../core/interfaces/endpoint.ts';
import { type SpecOf, stageSchema } from '../core/recipe/stage-spec.ts';
import { type PlannedStage, sourcesOf, type TrainingSettings } from '../core/runs/plan.ts';
import { suggestion } from '../core/text/suggestion.ts';
import { preferenceUse } from '../datasets/layouts/preferences.ts';
import { aheadOf, chooseMethods, expandMethods } from '../methods/registry.ts';
import { endingInTrace } from '../methods/rollouts/traces.ts';
import { loraTargets } from '../models/adapter.ts';
import { currentModel, type Draft, dataInputs, sampleTasks } from './draft.ts';
import { defaultMaxTokens, requireRoomToAnswer, sampleLengths, sizeDefaults } from './lengths.ts';
import type { SurveyedModel } from './models.ts';
import { meetNeeds } from './needs.ts';
import { at, mistake } from './place.ts';
import { fitToScorers, teachersOf } from './teachers.ts';

type TrainingSpec = SpecOf<'distill' | 'rl'>;

const LEARNING_RATES = {
  distill: { new: 1e-3, lora: 2e-4, full: 2e-5 },
  rl: { new: 1e-4, lora: 2e-5, full: 1e-6 },
};

const ON_POLICY_SAMPLES = 4;
const ROLLOUTS_PER_PROMPT = 4;

/** A distill stage that trains on the student's own answers is an rl stage in all but its name and its defaults. */
function asRl(settings: TrainingSettings & { kind: 'distill' }, samples = ON_POLICY_SAMPLES): TrainingSettings {
  const { batchSize: prompts, snapshots, ...shared } = settings;
  const defaults = stageSchema.parse({ kind: 'rl', data: settings.data }) as SpecOf<'rl'>;
  return { ...defaults, ...shared, kind: 'rl', declared: 'distill', prompts, samples, snapshots, cutOff: 'wrong' };
}

function withDefaults(draft: Draft, spec: TrainingSpec, { origin, architecture }: SurveyedModel): TrainingSettings {
  const { microBatch, sampleBatch } = sizeDefaults(architecture);
  const maxLength = spec.maxLength ?? architecture.context;
  const regime = 'init' in origin ? 'new' : draft.plan.recipe.lora ? 'lora' : 'full';
  const settings = {
    ...(spec.kind === 'rl' ? { ...spec, cutOff: spec.cutOff ?? 'wrong' } : spec),
    samples: spec.samples ?? ('rollouts' in spec ? ROLLOUTS_PER_PROMPT : 1),
    learningRate: spec.learningRate ?? LEARNING_RATES[spec.kind][regime],
    microBatch: spec.microBatch ?? microBatch,
    sampleBatch: spec.sampleBatch ?? sampleBatch,
    maxLength,
    maxTokens: spec.maxTokens ?? defaultMaxTokens(maxLength),
    snapshots: spec.snapshotEvery !== undefined,
  };
  const isOnPolicy = expandMethods(spec.methods, draft.methods).some(({ method }) => method.onPolicy);
  return settings.kind === 'distill' && isOnPolicy ? asRl(settings, spec.samples) : settings;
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
}

function checkRollouts({ plan }: Draft, place: string, rollouts: string, settings: TrainingSettings): void {
  const sampling = plan.stages.filter((stage) => stage.settings.kind === 'rl').map(({ name }) => name);
  const source = plan.stages.find(({ name }) => name === rollouts)?.settings;
  if (source?.kind !== 'rl')
    throw mistake(`${place}.rollouts`, `there is no earlier rl stage "${rollouts}". ${suggestion(rollouts, sampling)}`);
  if (settings.kind === 'rl' || settings.teacher !== undefined)
    throw mistake(`${place}.rollouts`, 'a teacher or an on-policy method would supply the answers instead. Keep one.');
  if (source.data !== settings.data)
    throw mistake(`${place}.data`, `the rollouts of ${rollouts} answer ${source.data}. Name that dataset here.`);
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
  if (settings.rollouts !== undefined || isEndpoint(settings.teacher)) return;
  if (sampleTasks(draft, dataset).every(({ task }) => endingInTrace(task).traces.length === 0)) {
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

/** Someone who trains on preference data may expect DPO. */
function notePreferences(draft: Draft, name: string, dataset: string): void {
  for (const source of sourcesOf(draft.plan, dataset)) {
    const rows = draft.samples[source]!.map(({ row }) => row);
    const use = preferenceUse(rows, draft.plan.datasets[source]!.spec);
    if (use) draft.plan.notes.push(`${source} is preference data, and ${name} is supervised fine-tuning: ${use}.`);
  }
}

export async function planTraining(
  draft: Draft,
  name: string,
  spec: TrainingSpec,
): Promise<Omit<PlannedStage, 'plugins'>> {
  const place = `stages.${name}`;
  const data = dataInputs(draft, `${place}.data`, [spec.data]);
  const { stage: start, model } = currentModel(draft, place, spec.from);
  const settings = await at(`${place}.methods`, () => withDefaults(draft, spec, model));
  checkSettings(place, settings, model);
  if (spec.kind === 'distill' && spec.rollouts) checkRollouts(draft, place, spec.rollouts, settings);
  const chosen = await at(`${place}.methods`, () => chooseMethods(settings, draft.methods));
  meetNeeds(draft, place, settings, chosen);
  await at('lora.targets', () => loraTargets(model.architecture, draft.plan.recipe.lora?.targets));
  const teachers = await teachersOf(draft, name, spec);
  await fitToScorers(draft, place, settings, { student: model, teachers, chosen });
  const writer = settings.kind === 'distill' && teachers.teacher ? draft.models.get(teachers.teacher) : undefined;
  await checkLengths(draft, place, settings, model, writer);
  if (settings.kind === 'distill' && settings.teacher === undefined && settings.rollouts === undefined)
    notePreferences(draft, name, spec.data);
  draft.models.set(name, model);
  return { name, settings, models: { start, ...teachers }, data, samplers: aheadOf(chosen, settings)?.samplers };
}
