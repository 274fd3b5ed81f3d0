/** What the plan fixes and refuses for datasets that are played as episodes. */

import { InputError } from '../core/errors.ts';
import { isEndpoint } from '../core/interfaces/endpoint.ts';
import type { VerifierSpec } from '../core/interfaces/verifier.ts';
import type { DatasetSpec, PinnedDataset } from '../core/recipe/dataset-spec.ts';
import { isTraining, type PlannedStage, sourcesOf, usesEngine } from '../core/runs/plan.ts';
import { readTranscript } from '../core/text/transcript.ts';
import { curateInputs, curateSteps } from '../datasets/curation/settings.ts';
import { expandMethods } from '../methods/registry.ts';
import { rulesOf } from '../sampling/episodes/rules.ts';
import { SandboxError } from '../verifiers/sandbox/error.ts';
import type { Draft } from './draft.ts';
import { mistake } from './place.ts';

const environmentOf = (spec: DatasetSpec): string | undefined => spec.episode?.env ?? spec.env;

const each = (names: string, reason: string): [string, string][] => names.split(' ').map((name) => [name, reason]);

/** The methods that need a response in one piece. */
export const SINGLE_TURN_METHODS = new Map([
  ...each('spec-rl cure prefix-rl seele srl tfpi', 'it gives the model the start of an answer'),
  ...each('oc-grpo', 'it moves an answer under another prompt'),
  ...each('rise grpo-verif rl-v laser', 'it has the model grade a single answer'),
]);

/** The tools that the dataset's prompts list, and the verifier that its environment brings. */
export async function surveyEpisodes(
  dataset: string,
  spec: DatasetSpec,
  plugins: readonly string[],
): Promise<{ episode?: PinnedDataset['episode']; verifier?: VerifierSpec }> {
  const rules = await rulesOf(spec, plugins).catch((error) => {
    throw error instanceof SandboxError ? new InputError(error.message) : error;
  });
  if (!rules) return {};
  const { tools, environment } = rules;
  return {
    episode: { dataset, tools: tools.map(({ schema }) => schema), described: spec.episode?.describeTools ?? true },
    verifier: environment?.verifier ?? (environment?.check && environment.name),
  };
}

/** The names under which a plug-in's hash stands, for all that answers the dataset's turns. */
export function episodePlugins({ spec, episode }: PinnedDataset): string[] {
  if (!episode) return [];
  return [`environment ${environmentOf(spec)}`, ...episode.tools.map(({ name }) => `tool ${name}`)];
}

/** Whether a task's prompt leaves out what only its tools or its environment can tell. */
function hasHiddenPart({ spec, episode }: PinnedDataset): boolean {
  if (!episode) return false;
  return environmentOf(spec) !== undefined || episode.tools.some(({ name }) => name === 'search');
}

/** Only an environment takes the user's part, so a row's later questions would be left out, and their answer kept. */
function refuseUnplayedTurns({ plan, samples }: Draft, stage: string, source: string): void {
  const { spec, episode } = plan.datasets[source]!;
  if (!episode || environmentOf(spec)) return;
  const hasUser = (trace: string): boolean => readTranscript(trace).some(({ role }) => role === 'user');
  const chat = samples[source]!.find(({ traces }) => traces.some(hasUser));
  if (!chat) return;
  const problem = `task ${chat.id} of ${source} has later turns of the user's, which nothing would play`;
  throw mistake(`stages.${stage}.data`, `${problem}. Only distill from its traces, or remove its tools.`);
}

export function refuseSingleTurn(draft: Draft, { name, settings, data }: Omit<PlannedStage, 'plugins'>): void {
  const { plan } = draft;
  const sources = Object.keys(data).flatMap((dataset) => sourcesOf(plan, dataset));
  const played = sources.find((source) => plan.datasets[source]!.episode);
  if (played === undefined) return;
  const refuse = (key: string, problem: string): never => {
    throw mistake(`stages.${name}.${key}`, `the tasks of ${played} are episodes of several turns, and ${problem}.`);
  };
  if (usesEngine(settings) && !(settings.kind === 'distill' && settings.teacher === undefined))
    for (const source of sources) refuseUnplayedTurns(draft, name, source);
  if (settings.kind === 'curate' && curateSteps(settings).some((step) => step.name === 'label-audit')) {
    const audited = curateInputs(settings).flatMap((input) => sourcesOf(plan, input));
    if (audited.some((source) => hasHiddenPart(plan.datasets[source]!)))
      refuse('steps', "label-audit's teacher cannot play them. Remove it");
  }
  if (settings.kind === 'evaluate' && settings.strategies?.length)
    refuse('strategies', 'a strategy builds on single answers. Score this dataset in a stage without strategies');
  if ('teacher' in settings && isEndpoint(settings.teacher))
    refuse('teacher', 'an endpoint cannot play them. Name a model');
  for (const { method } of isTraining(settings) ? expandMethods(settings.methods, draft.methods) : []) {
    const reason = !draft.methods.includes(method) && SINGLE_TURN_METHODS.get(method.name);
    if (reason) refuse('methods', `${method.name} cannot play them: ${reason}. Remove it`);
  }
}
