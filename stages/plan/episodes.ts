/** What the plan fixes and refuses for datasets that are played as episodes. */
import type { DatasetSpec, PinnedDataset } from '../../core/dataset-spec.ts';
import { isEndpoint } from '../../core/endpoint.ts';
import { InputError } from '../../core/errors.ts';
import { isTraining, type PlannedStage, sourcesOf } from '../../core/plan.ts';
import type { VerifierSpec } from '../../core/verifier.ts';
import { expandMethods } from '../../methods/registry.ts';
import { SandboxError } from '../../verifiers/sandbox/error.ts';
import { rulesOf } from '../episodes/rules.ts';
import type { Draft } from './draft.ts';
import { mistake } from './place.ts';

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
  return [`environment ${spec.episode?.env ?? spec.env}`, ...episode.tools.map(({ name }) => `tool ${name}`)];
}

export function refuseSingleTurn(draft: Draft, { name, settings, data }: Omit<PlannedStage, 'plugins'>): void {
  const { plan } = draft;
  const played = Object.keys(data)
    .flatMap((dataset) => sourcesOf(plan, dataset))
    .find((source) => plan.datasets[source]!.episode);
  if (played === undefined) return;
  const refuse = (key: string, problem: string): never => {
    throw mistake(`stages.${name}.${key}`, `the tasks of ${played} are episodes of several turns, and ${problem}.`);
  };
  if (settings.kind === 'evaluate' && settings.strategies?.length)
    refuse('strategies', 'a strategy builds on single answers. Score this dataset in a stage without strategies');
  if ('teacher' in settings && isEndpoint(settings.teacher))
    refuse('teacher', 'an endpoint cannot play them. Name a model');
  for (const { method } of isTraining(settings) ? expandMethods(settings.methods, draft.methods) : []) {
    const reason = !draft.methods.includes(method) && SINGLE_TURN_METHODS.get(method.name);
    if (reason) refuse('methods', `${method.name} cannot play them: ${reason}. Remove it`);
  }
}
