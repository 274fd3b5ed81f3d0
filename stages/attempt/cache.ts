import type { Fingerprint } from '../../core/engine.ts';
import { canonicalJson } from '../../core/json.ts';
import { type ModelOrigin, type Plan, type PlannedStage, sourcesOf } from '../../core/plan.ts';
import type { Outcome, StageAddress, StageOutput, StepEntry } from '../../core/records.ts';
import { verifierUses } from '../../core/verifier.ts';
import { sha256 } from '../../infra/files.ts';
import { stageState } from '../../infra/log/log-state.ts';
import { pinBlobs, pinStage } from '../../infra/log/pins.ts';
import { areIntact, blobsIn } from '../../infra/store/blobs.ts';
import { cachePrefix, parseCacheEntry } from '../../infra/store/keys.ts';
import type { Store } from '../../infra/store/store.ts';

/** Raise this when a change to stages, methods, readers or verifiers changes what the same inputs give. */
const RESULTS_VERSION = 1;

/** Leaves a blob its checksum alone. */
function contentOf(value: unknown): unknown {
  const blobsAsChecksums = (_key: string, item: { key?: string; sha256?: string } | null): unknown =>
    item?.key && item.sha256 ? item.sha256 : item;
  return JSON.parse(JSON.stringify(value ?? null, blobsAsChecksums));
}

function originContent(origin: ModelOrigin, seed: number): unknown {
  return 'pinned' in origin ? origin.pinned.files.map(({ name, version }) => [name, version]) : [origin, seed];
}

function dataContent(plan: Plan, name: string, curated: StageOutput | undefined): unknown {
  const sources = sourcesOf(plan, name).map((source) => {
    const { spec, files } = plan.datasets[source]!;
    const versions = curated ? undefined : files.map((file) => file.version);
    const verifier = verifierUses(spec.verifier ?? []).map((use) => ({ ...use, folder: undefined }));
    return { spec: { ...spec, path: undefined, verifier }, versions, verifierFiles: plan.folders[source] };
  });
  return { sources, kept: curated?.data?.kept };
}

/** A hash of the content of every input, never of a path or an upstream key. Undefined if it must not be cached. */
export function cacheKeyOf(
  plan: Plan,
  stage: PlannedStage,
  inputs: Readonly<Record<string, StageOutput>>,
  fingerprint: Fingerprint | undefined,
  rollouts: readonly StepEntry[],
): string | undefined {
  const { name, settings, models, data, plugins } = stage;
  const { seed, chat, lora } = plan.recipe;
  if (stage.changed || stage.fork || settings.kind === 'promote') return undefined;
  if (settings.kind === 'import') {
    if ('stored' in settings.origin) return undefined;
    return sha256(canonicalJson([RESULTS_VERSION, originContent(settings.origin, seed)]));
  }
  const read = Object.entries(models).map(([role, maker]) => {
    const { model, trajectory } = inputs[maker]!;
    return [role, model!.files, settings.kind === 'extrapolate' && [trajectory!.start.files, trajectory!.snapshots]];
  });
  const tasks = Object.entries(data).map(([set, curator]) => [
    set,
    dataContent(plan, set, curator ? inputs[curator] : undefined),
  ]);
  // A start and a teacher count by their content, which is among the models read.
  const own = { ...settings, taskQueue: undefined, from: undefined, teacher: undefined, teacherBase: undefined };
  const training = settings.kind === 'distill' || settings.kind === 'rl';
  const all = [RESULTS_VERSION, name, own, seed, chat, training && lora, read, tasks, plugins, fingerprint];
  return sha256(canonicalJson(contentOf([...all, ...rollouts.map(({ blob }) => blob)])));
}

/** Another stage's result, pinned for this run and verified. Undefined if it is gone or damaged. */
export async function borrowOutcome(
  store: Store,
  from: StageAddress,
  run: string,
  signal: AbortSignal,
): Promise<Outcome | undefined> {
  const { outcome } = await stageState(store, from);
  if (!outcome) return undefined;
  const [origin, blobs, holder] = [outcome.from ?? from, blobsIn(outcome.output), `run:${run}`];
  const held = (await pinStage(store, origin, holder)) && (await pinBlobs(store, blobs, holder));
  return held && (await areIntact(store, blobs, signal)) ? { ...outcome, from: origin } : undefined;
}

/** An entry is written before its result, so only the stage's own log can confirm it. */
export async function findCached(
  store: Store,
  cacheKey: string,
  run: string,
  signal: AbortSignal,
): Promise<Outcome | undefined> {
  for (const { key } of await store.list(cachePrefix(cacheKey))) {
    const from = parseCacheEntry(key);
    if ((await stageState(store, from)).outcome?.cacheKey !== cacheKey) continue;
    const outcome = await borrowOutcome(store, from, run, signal);
    if (outcome) return outcome;
  }
  return undefined;
}
