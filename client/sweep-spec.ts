/** Validates a sweep's options, and makes the workflow's input from them. */

import { InputError, messageOf } from '../core/errors.ts';
import { locationsOf } from '../core/recipe/locations.ts';
import { applyOverrides } from '../core/recipe/overrides.ts';
import type { Recipe } from '../core/recipe/recipe.ts';
import { explainIssues } from '../core/recipe/schema-issues.ts';
import { describeSetting, type Grid, type SweepSpec, settingsOf, sweepInputSchema } from '../core/recipe/sweep.ts';
import { type RawRecipe, withAbsolutePaths, withOverrides } from '../infra/recipe-files.ts';
import type { TemporalTarget } from '../infra/temporal/connection.ts';
import { parseRecipe } from '../planning/parse-recipe.ts';
import type { StartOptions } from './submission.ts';
import { defaultId, type RecipeSource, submissionOf } from './submission.ts';

export interface SweepOptions extends StartOptions {
  /** Dotted paths and the values to try, as in `{ 'stages.rl.learningRate': [1e-4, 3e-4] }`. */
  grid?: Grid;
  /** The seeds, or a count N for 1 to N (default 3). */
  seeds?: number | number[];
  /** The most runs in progress at once (default 4). */
  concurrency?: number;
  /** Default: pass@1. */
  metric?: string;
}

/** The recipe of each setting, validated. */
export function recipesOf(recipe: RawRecipe, grid: Grid): Recipe[] {
  return settingsOf(grid).map((setting) => {
    try {
      return parseRecipe(withOverrides(recipe, setting));
    } catch (error) {
      throw error instanceof InputError
        ? new InputError(`With ${describeSetting(setting)}: ${messageOf(error)}`)
        : error;
    }
  });
}

/**
 * A grid's values may be paths too. This rewrites them as `move` rewrites a recipe's paths: to absolute or uploaded
 * ones.
 */
async function movedGrid(
  recipe: RawRecipe,
  grid: Grid,
  move: (variant: RawRecipe) => Promise<RawRecipe>,
): Promise<Grid> {
  const [first] = settingsOf(grid);
  const moved: Grid = {};
  for (const [path, values] of Object.entries(grid)) {
    moved[path] = [];
    for (const value of values) {
      const [variant, text] = [applyOverrides(recipe, { ...first, [path]: value }), JSON.stringify(value)];
      const before = locationsOf(variant).map((place) => place.value);
      const after = before.some((place) => text.includes(JSON.stringify(place)))
        ? locationsOf(await move(variant))
        : [];
      moved[path].push(JSON.parse(text, (_key, item) => after[before.indexOf(item)]?.value ?? item));
    }
  }
  return moved;
}

/** Reads and validates what can be read here, so that a mistake in any setting shows before anything is sent. */
export async function sweepSpecOf(
  source: RecipeSource,
  { set = {}, grid, seeds, concurrency, metric }: SweepOptions,
  registered?: string[],
): Promise<SweepSpec> {
  const { recipe } = await submissionOf(source, set, registered);
  const input = JSON.parse(JSON.stringify({ recipe, set, grid, seeds, concurrency, metric }));
  const { data: spec, error } = sweepInputSchema.safeParse(input);
  if (!spec) throw new InputError(`The sweep is not valid:\n${explainIssues(error, sweepInputSchema, input)}`);
  if (typeof recipe === 'string') return spec;
  recipesOf(recipe, spec.grid);
  const absolute = await movedGrid(recipe, spec.grid, async (variant) => withAbsolutePaths(variant, process.cwd()));
  return { ...spec, set: {}, grid: absolute };
}

export async function withSweepUploads(
  spec: SweepSpec,
  target: TemporalTarget & { store?: string },
): Promise<SweepSpec> {
  if (typeof spec.recipe === 'string') return spec;
  const { withUploads } = await import('./upload.ts');
  const recipe = await withUploads(spec.recipe, target);
  return { ...spec, recipe, grid: await movedGrid(recipe, spec.grid, (variant) => withUploads(variant, target)) };
}

/**
 * The id does not depend on the seeds or the metric, so that a sweep with more seeds or another metric reuses the runs.
 */
export function defaultSweepId({ recipe, set, grid }: SweepSpec): string {
  return `sweep-${defaultId({ recipe, set: { set, grid } })}`;
}
