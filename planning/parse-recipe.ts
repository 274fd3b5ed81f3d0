import { z } from 'zod';
import { InputError } from '../core/errors.ts';
import { type Recipe, recipeSchemaWith } from '../core/recipe/recipe.ts';
import { explainIssues, parseKeepingStored } from '../core/recipe/schema-issues.ts';
import { stageSchema } from '../stages/registry.ts';

export const recipeSchema = recipeSchemaWith(stageSchema);

/**
 * `stored` is the recipe of the run that `input` continues. Its values are accepted even if they exceed a newer limit.
 */
export function parseRecipe(input: unknown, stored?: Recipe): Recipe {
  const parsed = parseKeepingStored(recipeSchema, input, stored);
  if (parsed.success) return parsed.data;
  throw new InputError(`The recipe is not valid:\n${explainIssues(parsed.error, recipeSchema, input)}`);
}

/**
 * Checks all but the limits on numbers, for a caller that does not yet know whether the recipe continues a stored run.
 */
export const parseIgnoringLimits = (input: unknown): Recipe => parseRecipe(input, input as Recipe);

export function recipeJsonSchema(): Record<string, unknown> {
  return { title: 'Temper recipe', ...z.toJSONSchema(recipeSchema, { io: 'input', target: 'draft-7' }) };
}
