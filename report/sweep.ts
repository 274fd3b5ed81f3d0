/** Compares the settings of a sweep. The statistics are over seeds: each run gives one score for each dataset. */
import { canonicalJson } from '../core/json.ts';
import {
  type SeedMean,
  type SweepComparison,
  type SweepReportJob,
  type SweepScore,
  type SweepSetting,
  settingsOf,
} from '../core/recipe/sweep.ts';
import { isTraining, type Plan } from '../core/runs/plan.ts';
import type { Comparison } from '../core/runs/result.ts';
import { unlessDamaged } from '../store/blobs.ts';
import { findRun } from '../store/log/run-log.ts';
import type { Store } from '../store/store.ts';
import { pairOf, type Side, sideOf } from './compare.ts';
import { seedMean } from './seed-statistics.ts';

/** A setting's completed runs, by seed. */
type Sides = Map<number, Side>;

/** One run's score on one dataset. `step` is the score's resolution: how much one more correct answer would add. */
interface Measured {
  score: number;
  gain?: number;
  step: number;
}

function measure({ scored }: Side, dataset: string, metric: string): Measured | undefined {
  const { board, model } = scored.get(dataset) ?? {};
  const score = model?.metrics[metric]?.value;
  if (!board || !model || score === undefined) return undefined;
  const start = board.models[0] === model ? undefined : board.models[0]!.metrics[metric]?.value;
  const answers = model.problems * (metric === 'pass@1' ? model.samples : 1);
  return { score, gain: start === undefined ? undefined : score - start, step: 1 / answers };
}

function verdictOf({ low, high }: SeedMean): Comparison['verdict'] | undefined {
  if (low === undefined || high === undefined) return undefined;
  return low > 0 ? 'better' : high < 0 ? 'worse' : 'within noise';
}

/** Runs of one seed share their random draws, and often their first stages, so they are compared in pairs. */
async function against(store: Store, baseline: Sides, sides: Sides, dataset: string, metric: string) {
  const pairs = [...sides].flatMap(([seed, side]) => {
    const other = baseline.get(seed);
    const [from, to] = [other && measure(other, dataset, metric), measure(side, dataset, metric)];
    return from && to ? { sides: [other!, side] as const, difference: to.score - from.score, step: to.step } : [];
  });
  if (!pairs[0]) return { unpaired: 'no seed has a score on both sides' };
  const found = (await unlessDamaged(pairOf(store, dataset, ...pairs[0].sides))) ?? 'the stored answers are damaged';
  if (typeof found === 'string') return { unpaired: found };
  const differences = pairs.map(({ difference }) => difference);
  const difference = seedMean(differences, pairs[0].step, -1);
  return { difference, verdict: verdictOf(difference) };
}

async function scoresOf(store: Store, sides: Sides, baseline: Sides, metric: string): Promise<SweepScore[]> {
  const scores: SweepScore[] = [];
  for (const dataset of new Set([...sides.values()].flatMap(({ scored }) => [...scored.keys()]))) {
    const measured = [...sides.values()].flatMap((side) => measure(side, dataset, metric) ?? []);
    if (!measured[0]) continue;
    const { step } = measured[0];
    const [values, gains] = [measured.map(({ score }) => score), measured.flatMap(({ gain }) => gain ?? [])];
    scores.push({
      dataset,
      score: seedMean(values, step, 0),
      gain: gains.length > 0 ? seedMean(gains, step, -1) : undefined,
      ...(sides !== baseline && (await against(store, baseline, sides, dataset, metric))),
    });
  }
  return scores;
}

function runOf(id: string, seed: number, side: Side | undefined, job: SweepReportJob): SweepSetting['runs'][number] {
  if (!side) return { id, seed, status: job.failures.some((failure) => failure.id === id) ? 'failed' : 'unfinished' };
  const scores = [...side.scored.keys()].map((dataset) => [dataset, measure(side, dataset, job.metric)?.score]);
  return { id, seed, status: 'completed', scores: Object.fromEntries(scores) };
}

/** Each run pins its own inputs as it starts, so an alias, a hub branch or a file can move between two of them. */
function watchInputs(warnings: Set<string>): (side: Side) => void {
  const first = new Map<string, string>();
  const check = (name: string, spec: unknown, pinned: unknown): void => {
    const key = canonicalJson([name, spec]);
    if (!first.has(key)) first.set(key, canonicalJson(pinned));
    if (first.get(key) !== canonicalJson(pinned)) warnings.add(`${name} changed while the sweep ran.`);
  };
  return ({ view: { plan } }) => {
    const base = plan.stages[0]!.settings;
    if (base.kind === 'import') check('The starting model', plan.recipe.model, base.origin);
    for (const { name, files } of Object.values(plan.datasets))
      check(`The dataset ${name}`, plan.recipe.datasets[name], files);
  };
}

/**
 * Whether a run was changed after it began. `stage.changed` does not cover a retry that lengthened a stage, or edited
 * its plug-in, before that stage began, so the first and last plans are compared too.
 */
function wasChanged({ view: { opens, plan, stages } }: Side): boolean {
  const lengthsAndPlugins = (version: Plan): string =>
    canonicalJson(version.stages.map(({ settings: s, plugins }) => [isTraining(s) && [s.steps, s.epochs], plugins]));
  return (
    lengthsAndPlugins(opens[0]!.plan!) !== lengthsAndPlugins(plan) ||
    stages.some(({ changed, state }) => changed || state.controls.length > 0)
  );
}

/** Keeps only two settings' runs in memory at a time. Also returns the location of each run's report, for links. */
export async function compareSweep(
  store: Store,
  job: SweepReportJob,
): Promise<{ comparison: SweepComparison; reports: Map<string, string> }> {
  const { metric, failures } = job;
  const [settings, reports] = [[] as SweepSetting[], new Map<string, string>()];
  const [warnings, metrics] = [new Set<string>(), new Set<string>()];
  const checkInputs = watchInputs(warnings);
  let baseline: { index: number; sides: Sides } | undefined;
  for (const [index, set] of settingsOf(job.grid).entries()) {
    const settingRuns = job.runs.filter(({ setting }) => setting === index);
    const sides: Sides = new Map();
    for (const { id, seed } of settingRuns) {
      const run = await findRun(store, id);
      if (!run?.close || run.removed) continue;
      reports.set(id, run.close.report);
      if (run.close.ending === 'completed') sides.set(seed, await sideOf(store, id));
    }
    for (const side of sides.values()) {
      checkInputs(side);
      if (wasChanged(side)) warnings.add(`The run ${side.id} was changed midway, so its setting does not describe it.`);
      for (const { model } of side.scored.values()) for (const name of Object.keys(model.metrics)) metrics.add(name);
    }
    if (sides.size > 0) baseline ??= { index, sides };
    const runs = settingRuns.map(({ id, seed }) => runOf(id, seed, sides.get(seed), job));
    settings.push({ set, runs, scores: await scoresOf(store, sides, baseline?.sides ?? sides, metric) });
  }
  metrics.delete('reward');
  if (baseline && !metrics.has(metric)) warnings.add(`No run has ${metric}. There are: ${[...metrics].join(', ')}.`);
  const lacking = new Set(
    settings.flatMap(({ runs }) => runs.flatMap((run) => (run.status === 'completed' ? [] : run.id))),
  );
  const comparison: SweepComparison = {
    id: job.sweep,
    status: lacking.size === 0 ? 'completed' : 'incomplete',
    metric,
    baseline: baseline?.index,
    settings,
    // Someone may have retried a run that failed.
    failures: failures.filter(({ id }) => lacking.has(id)),
    warnings: [...warnings],
  };
  return { comparison, reports };
}
