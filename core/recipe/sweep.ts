/** A sweep: one recipe, run for each combination of some settings and for each seed. */
import { z } from 'zod';
import { canonicalJson } from '../json.ts';
import type { Comparison, Interval } from '../runs/result.ts';
import { INPUT_FORMAT } from '../temporal/workflow-input.ts';
import type { Overrides } from './overrides.ts';

/** The list of runs, and the result, must each fit one of Temporal's payloads. */
const MAX_RUNS = 1000;
/**
 * Child runs that start together are sent to Temporal in one message of limited size, each with a copy of the recipe.
 */
const MAX_CONCURRENCY = 200;

export type Grid = Record<string, unknown[]>;

const isDistinct = (values: unknown[]): boolean => new Set(values.map(canonicalJson)).size === values.length;
const listOf = <Item extends z.ZodType>(item: Item) =>
  z.array(item).min(1, 'give at least one value').refine(isDistinct, 'a value is given twice');

export const sweepInputSchema = z
  .strictObject({
    format: z.int().max(INPUT_FORMAT, 'this input is from a newer Temper: upgrade the workers').optional(),
    recipe: z.union([z.string(), z.record(z.string(), z.unknown())]),
    set: z.record(z.string(), z.unknown()).default({}),
    grid: z.record(z.string(), listOf(z.unknown())).default({}),
    seeds: z.union([z.int().positive(), listOf(z.int())]).default(3),
    concurrency: z.int().positive().max(MAX_CONCURRENCY).default(4),
    metric: z
      .string()
      .refine((name) => name !== 'reward', 'choose a share of problems, such as pass@1, maj@8 or greedy')
      .default('pass@1'),
    /** Written by the workflow itself, when it continues as new. */
    carried: z.unknown().optional(),
  })
  .refine(({ set, grid }) => !('seed' in set || 'seed' in grid), 'a sweep sets the seed itself: choose them with seeds')
  .refine(
    ({ grid, seeds }) =>
      Object.values(grid).reduce((runs, { length }) => runs * length, Array.isArray(seeds) ? seeds.length : seeds) <=
      MAX_RUNS,
    `a sweep holds at most ${MAX_RUNS} runs. Split it: the parts still share the stage cache`,
  );

/** The one argument of the `sweep` workflow. */
export type SweepInput = z.input<typeof sweepInputSchema>;
export type SweepSpec = z.output<typeof sweepInputSchema>;

/** Every combination, with the last path changing fastest. */
export function settingsOf(grid: Grid): Overrides[] {
  return Object.entries(grid).reduce<Overrides[]>(
    (settings, [path, values]) => settings.flatMap((setting) => values.map((value) => ({ ...setting, [path]: value }))),
    [{}],
  );
}

export const seedsOf = (seeds: number | number[]): number[] =>
  Array.isArray(seeds) ? seeds : Array.from({ length: seeds }, (_, i) => i + 1);

export const describePath = (path: string): string => path.replace(/^stages\./, '');

export const describeValue = (value: unknown): string =>
  value === null ? 'unset' : JSON.stringify(value).replaceAll('"', '');

export function describeSetting(setting: Overrides): string {
  const parts = Object.entries(setting).map(([path, value]) => `${describePath(path)}=${describeValue(value)}`);
  return parts.join(' ') || 'the recipe';
}

export interface SweepRun {
  id: string;
  /** Its index in `settingsOf(grid)`. */
  setting: number;
  seed: number;
  /**
   * Its stages that are identical in other runs, by name. Identical stages have the same number, and are computed once.
   */
  shares: Record<string, number>;
  /** It completed in an earlier start of the sweep. */
  completed?: boolean;
}

export interface SweepOutline {
  runs: SweepRun[];
  /** How many runs have a stage of that name, and how many different results they need. */
  stages: { name: string; runs: number; distinct: number }[];
  notes: string[];
}

export interface SweepPlanJob {
  sweep: string;
  spec: SweepSpec;
}

export interface SweepFailure {
  id: string;
  error: string;
}

export interface SweepReportJob extends Pick<SweepSpec, 'grid' | 'metric'> {
  sweep: string;
  runs: Pick<SweepRun, 'id' | 'setting' | 'seed'>[];
  failures: SweepFailure[];
}

/** What the workflow's `status` query answers. */
export interface SweepStatus {
  /** Absent until every run has been checked. */
  runs?: number;
  completed: number;
  /** `label` gives the setting and the seed. */
  running: { id: string; label: string }[];
  failures: SweepFailure[];
  notes: string[];
  /** Where the HTML report is, once the sweep has ended. It is here too because a cancelled sweep returns no result. */
  report?: string;
}

/** A mean over seeds. One seed gives no interval. */
export type SeedMean = Pick<Interval, 'value'> & Partial<Interval> & { seeds: number };

export interface SweepScore {
  dataset: string;
  /** The score of the last model that each run evaluated. */
  score: SeedMean;
  /** Its gain over the first model that each run evaluated, if that is a different one. */
  gain?: SeedMean;
  /** Its difference from the baseline setting, paired by seed. */
  difference?: SeedMean;
  verdict?: Comparison['verdict'];
  /** Why `difference` could not be computed. */
  unpaired?: string;
}

export interface SweepSetting {
  set: Overrides;
  runs: { id: string; seed: number; status: 'completed' | 'failed' | 'unfinished'; scores?: Record<string, number> }[];
  scores: SweepScore[];
}

export interface SweepComparison {
  id: string;
  /** `incomplete`: some run failed or was cancelled. The others are compared all the same. */
  status: 'completed' | 'incomplete';
  metric: string;
  /** The index of the setting that the others are compared with: the first that has a completed run. */
  baseline?: number;
  settings: SweepSetting[];
  failures: SweepFailure[];
  warnings: string[];
}

export interface SweepResult extends SweepComparison {
  /** Where the HTML page is. */
  report: string;
}
