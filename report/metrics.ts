/** The numbers that training journalled, step by step. */
import type { AppliedControl } from '../core/controls.ts';
import { isTraining } from '../core/plan.ts';
import type { Metrics } from '../core/records.ts';
import { mean } from '../core/statistics.ts';
import { type Journal, type RunView, readJournal, type StageView } from '../infra/log/run-view.ts';
import type { Store } from '../infra/store/store.ts';
import { EVENTS_FILE, eventFile } from './tensorboard.ts';

export interface StepMetrics {
  stage: string;
  step: number;
  /** When the step was journalled. */
  at: string;
  metrics: Metrics;
}

export interface History {
  stage: StageView;
  steps: StepMetrics[];
  restarts: Journal['restarts'];
  controls: AppliedControl[];
}

/** One or more neighbouring steps: their middle, and the mean and range of a metric. */
export interface Bucket {
  step: number;
  value: number;
  low: number;
  high: number;
}

/** Of each training stage that has taken a step. */
export async function readHistories(store: Store, view: Pick<RunView, 'stages'>): Promise<History[]> {
  const histories: History[] = [];
  for (const stage of view.stages.filter(({ settings }) => isTraining(settings))) {
    const journal = await readJournal(store, stage.journal);
    const steps = journal.steps.map(({ step, at, learningRate, metrics }) => {
      // JSON stores NaN as null.
      const numbers = Object.entries({ learningRate, ...metrics }).filter(([, value]) => Number.isFinite(value));
      return { stage: stage.name, step, at, metrics: Object.fromEntries(numbers) };
    });
    if (steps.length > 0) histories.push({ ...journal, stage, steps });
  }
  return histories;
}

export function metricNames(steps: readonly StepMetrics[]): string[] {
  const names = new Set<string>();
  for (const { metrics } of steps) for (const name of Object.keys(metrics)) names.add(name);
  return [...names];
}

export function total(steps: readonly StepMetrics[], name: string): number {
  return steps.reduce((sum, { metrics }) => sum + (metrics[name] ?? 0), 0);
}

/** A metric in at most `limit` buckets. A spike survives in its bucket's range. */
export function bucketsOf(steps: readonly StepMetrics[], name: string, limit: number): Bucket[] {
  const measured = steps.filter(({ metrics }) => metrics[name] !== undefined);
  const size = Math.ceil(measured.length / limit);
  const buckets: Bucket[] = [];
  for (let start = 0; start < measured.length; start += size) {
    const own = measured.slice(start, start + size);
    const values = own.map(({ metrics }) => metrics[name]!);
    buckets.push({
      step: mean(own.map(({ step }) => step)),
      value: mean(values),
      low: values.reduce((a, b) => Math.min(a, b)),
      high: values.reduce((a, b) => Math.max(a, b)),
    });
  }
  return buckets;
}

/** A line of metrics.jsonl. A method's own metric cannot take the place of `stage`, `step` or `at`. */
export function metricsRow({ metrics, ...place }: StepMetrics): Record<string, string | number> {
  return { ...place, ...metrics, ...place };
}

/** The metrics for other tools, by file name. */
export function metricFiles({ opens }: RunView, histories: History[]): Record<string, Uint8Array> {
  const steps = histories.flatMap((history) => history.steps);
  return {
    'metrics.jsonl': Buffer.concat(steps.map((step) => Buffer.from(`${JSON.stringify(metricsRow(step))}\n`))),
    [EVENTS_FILE]: eventFile(opens[0]!.at, steps),
  };
}
