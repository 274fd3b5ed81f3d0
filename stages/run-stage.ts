import type { Fingerprint } from '../core/engine.ts';
import { FatalError, FencedError, InputError } from '../core/errors.ts';
import type { StageEnd, StageJob } from '../core/job.ts';
import { engineOf, type Plan, type PlannedStage, type StageSettings, usesEngine } from '../core/plan.ts';
import type { Progress } from '../core/progress.ts';
import type { Outcome, StageOutput } from '../core/records.ts';
import { engineFingerprint } from '../engines/launch.ts';
import { Claim } from '../infra/log/claim.ts';
import { stageState } from '../infra/log/log-state.ts';
import { finishedSteps } from '../infra/log/run-view.ts';
import { pluginHashes } from '../infra/plugins.ts';
import { blobsIn } from '../infra/store/blobs.ts';
import { cacheEntry } from '../infra/store/keys.ts';
import { ModelLinks } from '../infra/store/model-links.ts';
import { patiently } from '../infra/store/patience.ts';
import type { Store } from '../infra/store/store.ts';
import type { Attempt } from './attempt/attempt.ts';
import { borrowOutcome, cacheKeyOf, findCached } from './attempt/cache.ts';
import { StageData } from './attempt/data.ts';
import { Grader } from './attempt/grader.ts';
import { StageModels } from './attempt/models.ts';
import { keysOfParts, Parts } from './attempt/parts.ts';
import { currentPlan, stageEnd } from './stage-end.ts';

/** What the process around a stage supplies. */
export interface StageHost {
  store: Store;
  plugins: readonly string[];
  scratch: string;
  /** Aborted with a StopRequest. */
  signal: AbortSignal;
  onProgress(progress: Progress): void;
}

type Waiting = StageEnd & { kind: 'awaiting approval' };

// Loaded on demand, since a process runs one stage and its start-up counts in every hand-over.
const runners: {
  [Settings in StageSettings as Settings['kind']]: (attempt: Attempt<Settings>) => Promise<StageOutput | Waiting>;
} = {
  import: async (attempt) => (await import('./import-model.ts')).importModel(attempt),
  curate: async (attempt) => (await import('./curate-attempt.ts')).curateAttempt(attempt),
  distill: async (attempt) => (await import('./training/stage.ts')).trainingStage(attempt),
  rl: async (attempt) => (await import('./training/stage.ts')).trainingStage(attempt),
  extrapolate: async (attempt) => (await import('./extrapolate.ts')).extrapolate(attempt),
  merge: async (attempt) => (await import('./merge.ts')).merge(attempt),
  evaluate: async (attempt) => (await import('./evaluate.ts')).evaluate(attempt),
  promote: async (attempt) => (await import('./promote.ts')).promote(attempt),
};

async function readInputs(store: Store, run: string, stage: PlannedStage): Promise<Record<string, StageOutput>> {
  const inputs: Record<string, StageOutput> = {};
  for (const name of new Set([...Object.values(stage.models), ...Object.values(stage.data)])) {
    if (name === null) continue;
    const { outcome } = await stageState(store, { run, stage: name });
    if (!outcome) throw new FatalError(`The stage ${name} has no result. Continue with: temper retry ${run}`);
    inputs[name] = outcome.output;
  }
  return inputs;
}

/** The first of the stage's plug-ins whose source is not what the plan saw. */
async function changedPlugin(
  stage: PlannedStage,
  plugins: readonly string[],
): Promise<{ name: string; isMissing: boolean } | undefined> {
  if (Object.keys(stage.plugins).length === 0) return undefined;
  const here = await pluginHashes(plugins);
  const [name] = Object.entries(stage.plugins).find(([name, hash]) => here[name] !== hash) ?? [];
  return name === undefined ? undefined : { name, isMissing: here[name] === undefined };
}

async function refuseChangedPlugins(stage: PlannedStage, run: string, plugins: readonly string[]): Promise<void> {
  const { name, isMissing } = (await changedPlugin(stage, plugins)) ?? {};
  if (name === undefined) return;
  throw new InputError(
    isMissing
      ? `This worker has no plug-in that defines the ${name}. Start it with --plugin FILE.`
      : `The plug-in that defines the ${name} is not the one that the run began with. To accept it: temper retry ${run}`,
  );
}

async function work(
  job: StageJob,
  host: StageHost,
  known: Pick<Attempt, 'plan' | 'stage' | 'claim' | 'inputs'>,
): Promise<Outcome | Waiting> {
  const { store, plugins, scratch, signal } = host;
  const warnings: string[] = [];
  const warn = (message: string): void => void (warnings.includes(message) || warnings.push(message));
  const [parts, data] = [new Parts(known.claim), new StageData({ ...known, store, plugins, signal, warn })];
  let latest: Progress = { stage: job.stage, doing: 'starting' };
  const attempt: Attempt = {
    ...known,
    controls: job.controls.filter((control) => control.stage === job.stage),
    plugins,
    scratch,
    signal,
    parts,
    data,
    grader: new Grader(data, parts, () => host.onProgress(latest)),
    models: new StageModels(
      known.plan,
      engineOf(known.plan, known.stage.settings),
      new ModelLinks(store, scratch),
      signal,
    ),
    progress(progress) {
      latest = { stage: job.stage, ...progress, warnings };
      host.onProgress(latest);
    },
    warn,
  };
  try {
    const ended = await runners[known.stage.settings.kind](attempt as Attempt<never>);
    if (!('kind' in ended)) return { output: ended, warnings };
    await attempt.parts.commit();
    return ended;
  } catch (error) {
    await attempt.parts.commit().catch(() => {});
    throw error;
  } finally {
    await attempt.data.close();
    await attempt.models.close();
  }
}

/** The result keeps what it names. Checkpoints, parts and unused snapshots go with it. */
async function commitResult(claim: Claim, outcome: Outcome): Promise<void> {
  const { checkpoints, snapshots, parts } = claim.state;
  const own = (value: unknown): string[] => blobsIn(value).flatMap((blob) => (claim.owns(blob) ? [blob.key] : []));
  const adds = own(outcome.output);
  const held = [...own([checkpoints, snapshots]), ...keysOfParts(parts), ...claim.unnamed];
  const drops = held.filter((key) => !adds.includes(key));
  await claim.commit({ type: 'result', ...outcome, adds, drops });
}

async function attemptStage(
  job: StageJob,
  host: StageHost,
  plan: Plan,
  stage: PlannedStage,
): Promise<Waiting | undefined> {
  const { store, signal } = host;
  const engine = engineOf(plan, stage.settings);
  const fingerprint: Fingerprint | undefined = usesEngine(stage.settings) ? await engineFingerprint(engine) : undefined;
  const address = { run: job.run, stage: job.stage };
  const claim = await Claim.take(store, address, { type: 'claim', epoch: job.epoch, cause: job.cause, fingerprint });
  if (!claim) return undefined;
  refuseIdleDeaths(claim, plan);
  if (stage.adopt) {
    const adopted = await borrowOutcome(store, { run: stage.adopt, stage: stage.name }, job.run, signal);
    if (!adopted) throw new FatalError(`The result of ${stage.name} in the run ${stage.adopt} is removed or damaged.`);
    return void (await commitResult(claim, adopted));
  }
  await refuseChangedPlugins(stage, job.run, host.plugins);
  const inputs = await readInputs(store, job.run, stage);
  const rollouts = stage.settings.kind === 'distill' ? stage.settings.rollouts : undefined;
  const journal = rollouts === undefined ? [] : await finishedSteps(store, { run: job.run, stage: rollouts });
  const cacheKey = cacheKeyOf(plan, stage, inputs, fingerprint, journal);
  const isPlain = (): boolean => claim.state.controls.length === 0 && claim.state.fingerprints.length <= 1;
  const mayBorrow = plan.recipe.cache && isPlain() && !job.controls.some((control) => control.stage === job.stage);
  const cached = cacheKey && mayBorrow ? await findCached(store, cacheKey, job.run, signal) : undefined;
  if (cached) return void (await commitResult(claim, cached));

  const ended = await work(job, host, { plan, stage, claim, inputs });
  if ('kind' in ended) return ended;
  // Verifier processes load a plug-in as they start, so one that was edited meanwhile may have had a part in this.
  const wasEdited = await changedPlugin(stage, host.plugins).then(Boolean, () => true);
  if (wasEdited) ended.warnings.push('A plug-in was edited while this stage ran, and may have changed its result.');
  if (cacheKey && isPlain() && !wasEdited) {
    await patiently(() => store.putIfAbsent(cacheEntry(cacheKey, address), Buffer.from('\n')));
    ended.cacheKey = cacheKey;
  }
  return void (await commitResult(claim, ended));
}

function refuseIdleDeaths({ state, address }: Claim, plan: Plan): void {
  if (state.idleDeaths < plan.recipe.durability.maxIdleDeaths) return;
  throw new FatalError(
    `The stage ${address.stage} died ${state.idleDeaths} times in a row with no progress. If its machine is running out ` +
      'of memory, lower microBatch or sampleBatch. If workers really live this briefly, raise durability.maxIdleDeaths.',
  );
}

/** One attempt at a stage. It may be killed at any moment: the next one goes on from what the log holds. */
export async function runStage(job: StageJob, host: StageHost): Promise<StageEnd> {
  const plan = await currentPlan(host.store, job);
  const stage = plan.stages.find(({ name }) => name === job.stage)!;
  const waiting = await attemptStage(job, host, plan, stage).catch(async (error) => {
    if (error instanceof FencedError) await currentPlan(host.store, job);
    throw error;
  });
  return waiting ?? (await stageEnd(host.store, plan, job))!;
}
