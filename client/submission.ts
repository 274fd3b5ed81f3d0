/** Reads the recipe that a user names, and makes the workflow's input from it. */

import { InputError } from '../core/errors.ts';
import { canonicalJson } from '../core/json.ts';
import type { Overrides } from '../core/recipe/overrides.ts';
import type { RecipeInput } from '../core/recipe/recipe.ts';
import { sha256 } from '../infra/files.ts';
import {
  isFile,
  namedRecipes,
  type RawRecipe,
  readRecipeFile,
  withAbsolutePaths,
  withOverrides,
} from '../infra/recipe-files.ts';
import { parseIgnoringLimits, parseRecipe } from '../planning/parse-recipe.ts';

/** A recipe object, a file, or the name of a shipped or registered recipe. */
export type RecipeSource = RecipeInput | string;

export interface StartOptions {
  /** Default: the recipe's name and a hash of it. */
  id?: string;
  /** Dotted paths and their values, as in `{ 'stages.rl.steps': 10 }`. */
  set?: Overrides;
  /** False leaves local paths as they are, for workers that share the disk and allow them. */
  upload?: boolean;
}

export interface Submission {
  /** A recipe, or the name of one that the worker must look up. In that case the worker also applies `set`. */
  recipe: RawRecipe | string;
  set?: Overrides;
}

const looksLikeFile = (text: string): boolean => /[/\\]|\.(ya?ml|json)$/.test(text);

/** Reads and validates what can be read here, so that a mistake shows before anything is sent. */
export async function submissionOf(
  source: RecipeSource,
  set: Overrides = {},
  registered: string[] = [],
  validate: (recipe: unknown) => unknown = parseRecipe,
): Promise<Submission> {
  if (source === '') throw new InputError('Give a recipe: a file, or a name such as quickstart.');
  let recipe: RawRecipe;
  if (typeof source !== 'string') recipe = withAbsolutePaths(JSON.parse(JSON.stringify(source)), process.cwd());
  else {
    const file = isFile(source) || looksLikeFile(source) ? source : (await namedRecipes(registered)).get(source);
    if (file === undefined) return { recipe: source, set };
    recipe = await readRecipeFile(file);
  }
  const final = withOverrides(recipe, set);
  validate(final);
  return { recipe: final };
}

export const hashOf = (value: unknown): string => sha256(canonicalJson(value));

export const ID_HASH_LENGTH = 8;
const ID_NAME_LENGTH = 60;

/** The recipe's name and a hash of it, so that the same command names the same run. */
export function defaultId({ recipe, set }: Submission): string {
  const name = typeof recipe === 'string' ? recipe : parseIgnoringLimits(recipe).name;
  return `${name.replace(/[^\w.-]+/g, '-').slice(0, ID_NAME_LENGTH)}-${hashOf([recipe, set]).slice(0, ID_HASH_LENGTH)}`;
}

export function checkedId(id: string): string {
  if (id.trim() === '') throw new InputError('A run id cannot be empty.');
  return id;
}
