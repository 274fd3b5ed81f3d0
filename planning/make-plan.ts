import { RESULTS_VERSION } from '../attempts/cache.ts';
import type { Device } from '../core/interfaces/engine.ts';
import { verifierUses } from '../core/interfaces/verifier.ts';
import type { PinnedDataset } from '../core/recipe/dataset-spec.ts';
import { type Recipe, stageNames } from '../core/recipe/recipe.ts';
import type { StageSpec } from '../core/recipe/stage-spec.ts';
import { BASE, isTraining, type ModelOrigin, type Plan, type PlannedStage, sourcesOf } from '../core/runs/plan.ts';
import { suggestion } from '../core/text/suggestion.ts';
import { curateSteps } from '../datasets/curation/settings.ts';
import type { Access } from '../infra/access.ts';
import type { EndpointConfigs } from '../infra/endpoints/config.ts';
import { loadPlugins, pluginHashes } from '../infra/plugins.ts';
import { hasNvidiaGpu } from '../infra/toolchain/gpu.ts';
import { planCurate } from '../stages/curate/plan.ts';
import { planMerge } from '../stages/merge/plan.ts';
import type { Store } from '../store/store.ts';
import { requireAnswers } from './answers.ts';
import { surveyDatasets } from './datasets.ts';
import type { Draft } from './draft.ts';
import { withEndpoints } from './endpoints.ts';
import { episodePlugins, refuseSingleTurn } from './episodes.ts';
import { sizeForGpu } from './gpu-sizes.ts';
import { sizeDefaults } from './lengths.ts';
import { pinOrigin, refuseTorchSettings, requireRunnableModels, surveyModel } from './models.ts';
import { withholdScoredProblems } from './overlap.ts';
import { at, mistake } from './place.ts';
import { planEvaluate, planExtrapolate, planPromote } from './scoring.ts';
import { planTraining } from './training.ts';

/** What the planning worker has and allows. */
export interface PlanHost {
  store: Store;
  access: Access;
  plugins: readonly string[];
  webhooks: readonly string[];
  endpoints?: EndpointConfigs;
  scratch: string;
  /** What the compute workers are taken to have. */
  device?: Device;
}

/** Pins to keep from an earlier plan, by dataset and by import stage. */
export interface KeptPins {
  datasets?: Record<string, PinnedDataset>;
  origins?: Record<string, ModelOrigin>;
  /** The earlier plan, whose device stays. */
  parent?: Pick<Plan, 'device'>;
}

function planStage(
  draft: Draft,
  name: string,
  spec: StageSpec,
): Omit<PlannedStage, 'plugins'> | Promise<Omit<PlannedStage, 'plugins'>> {
  switch (spec.kind) {
    case 'curate':
      return planCurate(draft, name, spec);
    case 'distill':
    case 'rl':
      return planTraining(draft, name, spec);
    case 'extrapolate':
      return planExtrapolate(draft, name, spec);
    case 'merge':
      return planMerge(draft, name, spec);
    case 'evaluate':
      return planEvaluate(draft, name, spec);
    case 'promote':
      return planPromote(draft, name, spec);
  }
}

function gradesAnswers({ settings }: Omit<PlannedStage, 'plugins'>): boolean {
  if (settings.kind === 'distill') return settings.methods.length > 0;
  if (settings.kind !== 'curate') return true;
  return curateSteps(settings).some(({ name }) =>
    ['unverifiable', 'difficulty', 'verifier-audit', 'label-audit', 'composition-rl'].includes(name),
  );
}

/** Of the plug-ins' hashes, those of what the stage uses. Editing a plug-in then reruns only the stages that used it. */
function pluginsUsed(
  plan: Plan,
  stage: Omit<PlannedStage, 'plugins'>,
  hashes: Record<string, string>,
): PlannedStage['plugins'] {
  const methods = isTraining(stage.settings) ? stage.settings.methods : [];
  const names = methods.map((use) => `method ${typeof use === 'string' ? use : use.name}`);
  for (const [dataset, curator] of Object.entries(stage.data)) {
    for (const pinned of sourcesOf(plan, dataset).map((source) => plan.datasets[source]!)) {
      const { spec } = pinned;
      names.push(...episodePlugins(pinned));
      if (spec.env && !curator) names.push(`environment ${spec.env}`);
      const verifiers = gradesAnswers(stage) ? verifierUses(spec.verifier!) : [];
      names.push(...verifiers.flatMap(({ name }) => [`verifier ${name}`, `environment ${name}`]));
    }
  }
  return Object.fromEntries(Object.entries(hashes).filter(([name]) => names.includes(name)));
}

function checkNames(recipe: Recipe, webhooks: readonly string[]): void {
  for (const [index, name] of stageNames(recipe.stages).entries()) {
    if (name === BASE)
      throw mistake(`stages[${index}].name`, `"${BASE}" stands for the starting model. Choose another.`);
    if (stageNames(recipe.stages).indexOf(name) < index)
      throw mistake(`stages[${index}].name`, `two stages are called "${name}". Rename one.`);
  }
  const unknown = recipe.notify.find((name) => !webhooks.includes(name));
  if (unknown === undefined) return;
  throw mistake(
    'notify',
    `the worker has no webhook "${unknown}". ${suggestion(unknown, webhooks)} Add one with --webhook NAME=URL.`,
  );
}

function deviceOf({ device = 'auto' }: PlanHost): Plan['device'] {
  if (device === 'gpu') return device;
  return device === 'auto' && hasNvidiaGpu() ? 'found' : undefined;
}

/** Checks the whole recipe and fixes every pin and size, so that a mistake in the last stage costs seconds, not hours. */
export async function makePlan(recipe: Recipe, host: PlanHost, kept: KeptPins = {}): Promise<Draft> {
  checkNames(recipe, host.webhooks);
  const { datasets, folders, samples } = await surveyDatasets(recipe, host, kept.datasets);
  const plan: Plan = {
    recipe,
    resultsVersion: RESULTS_VERSION,
    threads: 1,
    device: kept.parent ? kept.parent.device : deviceOf(host),
    datasets,
    mixes: {},
    folders,
    stages: [],
    notes: [],
  };
  refuseTorchSettings(plan);
  const draft: Draft = {
    plan,
    samples,
    plugins: host.plugins,
    methods: (await loadPlugins(host.plugins)).methods,
    models: new Map(),
    async addImport(name, spec) {
      const origin = kept.origins?.[name] ?? (await pinOrigin(spec, host));
      draft.models.set(name, await surveyModel(origin, host));
      plan.stages.push({ name, settings: { kind: 'import', origin }, models: {}, data: {}, plugins: {} });
    },
  };
  const { model } = recipe;
  if (model !== undefined) await at('model', () => draft.addImport(BASE, model));

  const hashes = await pluginHashes(host.plugins);
  for (const [index, name] of stageNames(recipe.stages).entries()) {
    const stage = await withEndpoints(draft, await planStage(draft, name, recipe.stages[index]!), host);
    refuseSingleTurn(draft, stage);
    requireRunnableModels(draft, stage);
    await sizeForGpu(draft, stage, recipe.stages[index]!);
    await requireAnswers(draft, stage);
    plan.stages.push({ ...stage, plugins: pluginsUsed(plan, stage, hashes) });
  }
  await withholdScoredProblems(draft);
  const wanted = [...draft.models.values()].map(({ architecture }) => sizeDefaults(architecture).threads);
  plan.threads = recipe.engine.threads ?? Math.max(1, ...wanted);
  return draft;
}
