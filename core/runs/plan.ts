import type { ChatSpec } from '../recipe/chat-spec.ts';
import type { PinnedDataset } from '../recipe/dataset-spec.ts';
import type { EngineKind, EngineSpec, LaunchSpec } from '../recipe/engine-spec.ts';
import type { InitSpec } from '../recipe/model-spec.ts';
import type { PinnedModel } from '../recipe/pinned-model.ts';
import type { Recipe } from '../recipe/recipe.ts';
import type { StageTypes } from '../recipe/stage-spec.ts';
import type { StoredModel } from './stored-model.ts';

/** The name of the stage that brings the starting model into the store. */
export const BASE = 'base';

/** A spec whose optional `Keys` the plan has filled in. */
export type Filled<Spec, Keys extends keyof Spec> = Omit<Spec, Keys> & { [Key in Keys]-?: NonNullable<Spec[Key]> };
export type SamplingSizes = 'maxTokens' | 'sampleBatch';
export type TrainingSizes = SamplingSizes | 'learningRate' | 'microBatch' | 'maxLength';

/** Which problems of which dataset, and the budget for each. */
export interface ProblemSet {
  dataset: string;
  split: 'all' | 'train' | 'validation';
  samples: number;
  maxTokens: number;
  limit?: number;
  /** The stages that train on some of these problems, which the recipe has to allow. */
  trainedOnBy?: string[];
}

/** Keys of the training problems that a stage must leave out, by the dataset that the recipe scores them under. */
export type Withholding = { withheld?: Record<string, string[]> };

export type ModelOrigin = { pinned: PinnedModel } | { init: InitSpec } | { stored: StoredModel; ref: string };

export type ImportSettings = { kind: 'import'; origin: ModelOrigin };
export type SettingsOf<Kind extends keyof StageTypes> = StageTypes[Kind]['settings'];
export type TrainingSettings = SettingsOf<'distill' | 'rl'>;
export type StageSettings = ImportSettings | SettingsOf<keyof StageTypes>;

/** What a plan holds of an endpoint: neither its address nor its key. */
export interface PinnedEndpoint {
  /** A hash of a local model's files, or of the settings that choose a server's model. */
  id: string;
  model: string;
  revision?: string | number;
  /** A retry accepted another `body` for it, which `id` now covers. */
  mended?: boolean;
  /** Of a local model. */
  origin?: { pinned: PinnedModel } | { stored: StoredModel; ref: string };
}

/** A server can put other weights behind a name unseen, so a stage is reused only on the operator's word. */
export const isVouchedFor = ({ origin, revision }: PinnedEndpoint): boolean => (origin ?? revision) !== undefined;

/** The activities that sample ahead of an rl stage's trainer. */
export interface Samplers {
  count: number;
  taskQueue?: string;
}

export interface Era {
  lastStep: number;
  seed: number;
  settings: TrainingSettings;
}

export interface PlannedStage<Settings extends StageSettings = StageSettings> {
  name: string;
  /** With every size and default fixed. */
  settings: Settings;
  /** The stages whose models it reads, by role: `start`, `teacher`, `baseline`, `model 1` of a merge, or the names that evaluate scores. */
  models: Record<string, string>;
  /** The datasets that it reads, each with the curate stage that supplies it, or null for its source. */
  data: Record<string, string | null>;
  /** Hashes of the plug-ins that it uses, under names such as `verifier mine`. */
  plugins: Record<string, string>;
  samplers?: Samplers;
  /** The teachers and judges that it asks. */
  endpoints?: Record<string, PinnedEndpoint>;
  /** Take the result of this run's stage of the same name. */
  adopt?: string;
  /** Take so many steps from this run's journal. */
  fork?: { run: string; step: number };
  /** The settings of the steps before a fork or a retry changed them, oldest first. A replay needs them to be exact. */
  eras?: Era[];
  /** Changed midway, so that its result is not what its settings alone would give. */
  changed?: boolean;
}

/** All that a run will do, fixed before any of it starts. */
export interface Plan {
  recipe: Recipe;
  threads: number;
  /** Absent for a CPU. `gpu`: the planning worker was told so. `found`: it only has one, which chooses no engine. */
  device?: 'gpu' | 'found';
  /** The RESULTS_VERSION of the code that began the run. Plans of version 1 lack it. */
  resultsVersion?: number;
  /** Each has its verifier and validation share filled in. */
  datasets: Record<string, PinnedDataset>;
  /** For each output of a curate stage that mixes datasets, those datasets. */
  mixes: Record<string, string[]>;
  /** Hashes of the folders that verifiers read, by dataset. */
  folders: Record<string, string>;
  stages: PlannedStage[];
  /** Things that the user should know before the run. */
  notes: string[];
}

export function isTraining(settings: StageSettings): settings is TrainingSettings {
  return settings.kind === 'distill' || settings.kind === 'rl';
}

export function methodNames({ kind, methods }: TrainingSettings): string[] {
  const names = methods.map((use) => (typeof use === 'string' ? use : use.name));
  return names.length === 0 && kind === 'rl' ? ['grpo'] : names;
}

export const declaredKind = (settings: StageSettings): StageSettings['kind'] =>
  (settings.kind === 'rl' && settings.declared) || settings.kind;

const CURATION_SAMPLE_BATCH = 64;

export const sampleBatchOf = (settings: StageSettings): number =>
  'sampleBatch' in settings ? settings.sampleBatch : CURATION_SAMPLE_BATCH;

export const engineKindOf = ({ kind }: EngineSpec, device: Plan['device']): EngineKind =>
  kind ?? (device === 'gpu' ? 'torch' : 'tfjs');

/** A stage's own `engine` stands in place of the recipe's. */
export function engineOf(
  { recipe, threads, device }: Pick<Plan, 'recipe' | 'threads' | 'device'>,
  settings: StageSettings,
): LaunchSpec {
  const own = 'engine' in settings ? settings.engine : undefined;
  const spec = own ?? recipe.engine;
  return { ...spec, kind: engineKindOf(spec, device), threads: own?.threads ?? threads };
}

/** A stage and those whose weights it descends from, in the order of the plan. */
export function ancestry({ stages }: Pick<Plan, 'stages'>, name: string): PlannedStage[] {
  const names = new Set([name]);
  for (const { name: own, models } of stages.toReversed()) {
    const { teacher: _, teacherBase: __, ...parents } = models;
    if (names.has(own)) for (const parent of Object.values(parents)) names.add(parent);
  }
  return stages.filter((stage) => names.has(stage.name));
}

/** The problem sets that a stage scores models on. */
export function scoredSets(settings: StageSettings): ProblemSet[] {
  return 'problems' in settings ? [settings.problems].flat() : [];
}

/** Whether the model of a stage has been trained on some of a set's problems. */
export function wasTrainedOn(plan: Pick<Plan, 'stages'>, model: string, { trainedOnBy = [] }: ProblemSet): boolean {
  return ancestry(plan, model).some(({ name }) => trainedOnBy.includes(name));
}

export const withheldKeys = ({ withheld = {} }: Withholding): Set<string> => new Set(Object.values(withheld).flat());

/** The datasets that the tasks under a name come from. */
export function sourcesOf(plan: Pick<Plan, 'mixes'>, name: string): string[] {
  return Object.hasOwn(plan.mixes, name) ? plan.mixes[name]! : [name];
}

/** The stage's chat settings override the dataset's, which override the recipe's. */
export function chatFor(
  plan: Plan,
  settings: StageSettings,
  dataset?: string,
): ChatSpec & Pick<PinnedDataset, 'episode'> {
  const { spec, episode } = (dataset !== undefined && plan.datasets[dataset]) || {};
  const layers = [plan.recipe.chat, spec?.chat, 'chat' in settings ? settings.chat : undefined];
  const templateArgs = Object.assign({}, ...layers.map((layer) => layer?.templateArgs));
  return Object.assign({}, ...layers, { templateArgs }, episode && { episode });
}
