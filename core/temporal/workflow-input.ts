import { z } from 'zod';

export const INPUT_FORMAT = 1;

export const pipelineInputSchema = z
  .strictObject({
    format: z.int().max(INPUT_FORMAT, 'this input is from a newer Temper: upgrade the workers').optional(),
    recipe: z.union([z.string(), z.record(z.string(), z.unknown())]).optional(),
    set: z.record(z.string(), z.unknown()).optional(),
    /** Continue the stored run that has this workflow's id. */
    retry: z.boolean().optional(),
    fork: z.strictObject({ run: z.string(), stage: z.string(), step: z.int().min(0) }).optional(),
    /** Written by the workflow itself, when it continues as new. */
    carried: z.unknown().optional(),
  })
  .refine(
    ({ recipe, retry, fork, carried }) => [recipe, retry, fork, carried].filter(Boolean).length === 1,
    'give a recipe, as in { "recipe": "quickstart" }, or else one of retry and fork',
  );

/** The one argument of the `pipeline` workflow. */
export type PipelineInput = z.infer<typeof pipelineInputSchema>;
