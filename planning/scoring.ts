/** Plans the stages that score models: extrapolate, evaluate and promote. */
import { formatLimit, LIMITS } from '../core/recipe/limits.ts';
import type { SpecOf } from '../core/recipe/stage-spec.ts';
import {
  ancestry,
  BASE,
  isTraining,
  type Mixture,
  type PlannedStage,
  type ProblemSet,
  type StageSettings,
  sourcesOf,
} from '../core/runs/plan.ts';
import { detectableGain, sum } from '../core/statistics.ts';
import { isHeldBack } from '../core/text/task.ts';
import { readTasks } from '../datasets/read.ts';
import { planStrategies } from '../stages/evaluate/strategies/plan.ts';
import { currentModel, type Draft, dataInputs, modelStages, requireModelStage } from './draft.ts';
import { defaultMaxTokens, requireRoomToAnswer, sampleLengths, sizeDefaults } from './lengths.ts';
import { DEFAULT_VALIDATION } from './needs.ts';
import { mistake } from './place.ts';

type ScoringSpec = SpecOf<'extrapolate' | 'evaluate' | 'promote'>;
type Planned = Omit<PlannedStage, 'plugins'>;

const DEFAULT_ALLOWED_LOSS = 0.02;
const DEFAULT_LOGITS_FACTOR = 1.5;

function trainedSources({ plan }: Draft): string[] {
  return plan.stages.flatMap(({ settings }) => (isTraining(settings) ? sourcesOf(plan, settings.data) : []));
}

const startOf = (draft: Draft, name: string, settings: StageSettings | ScoringSpec): ReturnType<typeof currentModel> =>
  currentModel(draft, `stages.${name}`, 'from' in settings ? settings.from : undefined);

const historyOf = (draft: Draft, stage: string): StageSettings[] =>
  ancestry(draft.plan, stage).map(({ settings }) => settings);

/** Sizes default to those of the last rl stage, since that is the length the model was trained to answer in. */
function sized<Spec extends ScoringSpec>(
  draft: Draft,
  name: string,
  spec: Spec,
): Spec & { samples: number; maxTokens: number; sampleBatch: number } {
  const { stage, model } = startOf(draft, name, spec);
  const { architecture } = model;
  const all = spec.kind === 'evaluate' ? draft.plan.stages.map(({ settings }) => settings) : historyOf(draft, stage);
  const rl = all.findLast((settings) => settings.kind === 'rl');
  return {
    ...spec,
    samples: spec.temperature === 0 ? 1 : spec.samples,
    maxTokens: spec.maxTokens ?? rl?.maxTokens ?? defaultMaxTokens(architecture.context),
    sampleBatch: spec.sampleBatch ?? sizeDefaults(architecture).sampleBatch,
  };
}

/** Choices see only what training did not: a dataset that is trained on must hold a share back. */
function heldOut(
  draft: Draft,
  place: string,
  start: string,
  named: string | undefined,
): Pick<ProblemSet, 'dataset' | 'split'> {
  const { plan } = draft;
  const dataset = named ?? historyOf(draft, start).findLast(isTraining)?.data;
  if (dataset === undefined) throw mistake(place, 'no stage before this one trains, so name the dataset to score on.');
  dataInputs(draft, place, [dataset]);
  const specs = sourcesOf(plan, dataset).map((source) => [source, plan.datasets[source]!.spec] as const);
  for (const [source, spec] of specs)
    if (trainedSources(draft).includes(source)) spec.validation ??= DEFAULT_VALIDATION;
  const isSplit = specs.some(([source, spec]) => spec.validation || trainedSources(draft).includes(source));
  return { dataset, split: isSplit ? 'validation' : 'all' };
}

/** How many problems a set has before curation, counting no further than `enough`. */
async function countProblems(
  { plan, plugins }: Draft,
  { dataset, split }: ProblemSet,
  enough: number,
): Promise<number> {
  let [count, mayBeHeld] = [0, 0];
  for (const source of sourcesOf(plan, dataset)) {
    const pinned = plan.datasets[source]!;
    for await (const { prompt } of readTasks(pinned, { plugins })) {
      const held = isHeldBack(prompt, pinned.spec.validation ?? 0, 'validation');
      if ((split === 'all' || held === (split === 'validation')) && ++count >= enough) return count;
      if (pinned.spec.validation) mayBeHeld += 1;
    }
  }
  // At least one is held back, if another is left to train on.
  return split === 'validation' && mayBeHeld > 1 ? Math.max(1, count) : count;
}

/** A stage holds every answer in memory. Only generated sets are checked, since their size is known without reading. */
function requireFewEnough({ plan }: Draft, place: string, { dataset, split, samples, limit }: ProblemSet): void {
  const sizes = sourcesOf(plan, dataset).map((source) => {
    const { size = 0, limit: most = size, validation = 0 } = plan.datasets[source]!.spec;
    return Math.min(size, most) * (split === 'validation' ? validation : 1);
  });
  const answers = Math.round(samples * Math.min(sum(sizes), limit ?? Number.POSITIVE_INFINITY));
  if (answers <= LIMITS.scoredAnswers) return;
  const asked = `${samples} samples of each problem of ${dataset} are ${formatLimit(answers)} answers`;
  throw mistake(`${place}.samples`, `${asked}, and the limit is ${formatLimit(LIMITS.scoredAnswers)}. Lower it.`);
}

async function planned(
  draft: Draft,
  name: string,
  settings: StageSettings,
  sets: ProblemSet[],
  models: Planned['models'],
): Promise<Planned> {
  const place = `stages.${name}`;
  const data = dataInputs(
    draft,
    `${place}.data`,
    sets.map(({ dataset }) => dataset),
  );
  if (Object.keys(data).length < sets.length) throw mistake(`${place}.data`, 'a dataset is named twice. Keep one.');
  const { model } = startOf(draft, name, settings);
  for (const set of sets) {
    const lengths = await sampleLengths(draft, place, { model, settings, dataset: set.dataset });
    requireRoomToAnswer(place, lengths, set.maxTokens, {
      tokens: model.architecture.context,
      name: "the model's context",
    });
    requireFewEnough(draft, place, set);
    if ((await countProblems(draft, set, 1)) > 0) continue;
    const key = `datasets.${sourcesOf(draft.plan, set.dataset)[0]}.validation`;
    throw mistake(
      `${place}.data`,
      `${set.dataset} has no ${set.split} problems. Change ${key}, or name another dataset here.`,
    );
  }
  return { name, settings, models, data };
}

export async function planExtrapolate(draft: Draft, name: string, spec: SpecOf<'extrapolate'>): Promise<Planned> {
  const { stage: start, model } = startOf(draft, name, spec);
  const trained = historyOf(draft, start).at(-1)!;
  if (!isTraining(trained)) {
    const fix = 'Put one before it, or name one with `from`.';
    throw mistake(`stages.${name}`, `it extrapolates the steps of a distill or rl stage. ${fix}`);
  }
  if (spec.method === 'relex' && (trained.steps ?? Number.POSITIVE_INFINITY) <= (trained.snapshotEvery ?? 1)) {
    const fix = `Raise stages.${start}.steps, lower its snapshotEvery, or use linear-extrapolate.`;
    throw mistake(`stages.${name}.method`, `relex needs at least two snapshots of ${start}. ${fix}`);
  }
  trained.snapshots = true;
  const settings = sized(draft, name, spec);
  const { samples, maxTokens, limit } = settings;
  const problems = { ...heldOut(draft, `stages.${name}.data`, start, spec.data), samples, maxTokens, limit };
  const stage = await planned(draft, name, { ...settings, problems }, [problems], { start });
  draft.models.set(name, model);
  return stage;
}

function mixturesOf(draft: Draft, place: string, { methods = [] }: SpecOf<'evaluate'>): Mixture[] {
  const training = draft.plan.stages.filter(({ settings }) => isTraining(settings));
  const mixtures = methods.map((use): Mixture => {
    const { from = training.at(-1)?.name, factor = DEFAULT_LOGITS_FACTOR } = typeof use === 'string' ? {} : use;
    const stage = training.find(({ name }) => name === from);
    if (stage) return { name: `${from}-logits-x${factor}`, start: stage.models.start!, trained: stage.name, factor };
    const fix =
      training.length > 0 ? `Name one of ${training.map(({ name }) => name).join(', ')}` : 'Put one before it';
    throw mistake(place, `logits-extrapolate extends what a distill or rl stage changed. ${fix}.`);
  });
  const twice = mixtures.find(({ name }, i) => mixtures.findIndex((other) => other.name === name) < i);
  if (twice) throw mistake(place, `${twice.name} is listed twice. Keep one.`);
  return mixtures;
}

export async function planEvaluate(draft: Draft, name: string, spec: SpecOf<'evaluate'>): Promise<Planned> {
  const settings = sized(draft, name, spec);
  const mixtures = mixturesOf(draft, `stages.${name}.methods`, spec);
  const named = spec.models ?? modelStages(draft).map((stage) => stage.name);
  const models = [...new Set([...named, ...mixtures.map(({ trained }) => trained)])];
  for (const model of models) requireModelStage(draft, `stages.${name}.models`, model);
  const problems = [spec.data].flat().map((entry): ProblemSet => {
    const own = typeof entry === 'string' ? { name: entry } : entry;
    const samples = spec.temperature === 0 ? 1 : (own.samples ?? settings.samples);
    return { dataset: own.name, split: own.split ?? 'all', samples, maxTokens: own.maxTokens ?? settings.maxTokens };
  });
  const strategies = spec.strategies && (await planStrategies(draft, name, { ...settings, models, problems }));
  return planned(
    draft,
    name,
    { ...settings, models, problems, ...(mixtures.length > 0 && { mixtures }), ...(strategies && { strategies }) },
    problems,
    Object.fromEntries([...models, ...mixtures.map(({ start }) => start)].map((m) => [m, m])),
  );
}

export async function planPromote(draft: Draft, name: string, spec: SpecOf<'promote'>): Promise<Planned> {
  const place = `stages.${name}`;
  const settings = {
    ...sized(draft, name, spec),
    margin: spec.margin ?? (spec.rule === 'better' ? 0 : DEFAULT_ALLOWED_LOSS),
  };
  const { samples, maxTokens, limit, metric } = settings;
  const k = Number(metric.split('@')[1]);
  if (k > samples)
    throw mistake(`${place}.metric`, `${metric} needs at least ${k} samples, and the stage takes ${samples}.`);
  const start = startOf(draft, name, spec).stage;
  const sets = [
    heldOut(draft, `${place}.data`, start, spec.data),
    ...spec.guards.map((guard) => heldOut(draft, `${place}.guards`, start, guard)),
  ];
  const problems = sets.map((set) => ({ ...set, samples, maxTokens, limit }));
  const stage = await planned(draft, name, { ...settings, problems }, problems, { start, baseline: BASE });
  const count = await countProblems(draft, problems[0]!, limit ?? Number.POSITIVE_INFINITY);
  const points = (100 * detectableGain(count, Math.floor(samples / k))).toFixed(1);
  draft.plan.notes.push(
    `${name}: the smallest gain that the gate can detect is about ${points} points of ${metric} (${count} problems, ${samples} samples each).`,
  );
  return stage;
}
