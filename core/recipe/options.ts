import { z } from 'zod';
import { InputError } from '../errors.ts';
import { limitMessage, parseKeepingStored } from './schema-issues.ts';

/** Checks the options of something that a recipe names. Without a schema they pass as they are. */
export function parseOptions<Options>(
  schema: z.ZodType<Options> | undefined,
  given: Record<string, unknown>,
  owner: string,
  { isStored = false } = {},
): Options {
  if (!schema) return given as Options;
  const parsed = parseKeepingStored(schema, given, isStored ? given : undefined);
  if (parsed.success) return parsed.data;
  const problems = parsed.error.issues.map((issue) =>
    [issue.path.join('.'), limitMessage(issue) ?? issue.message].filter(Boolean).join(': '),
  );
  const known = schema instanceof z.ZodObject ? ` Its options: ${Object.keys(schema.shape).join(', ') || 'none'}.` : '';
  throw new InputError(`Bad options for ${owner}: ${problems.join('; ')}.${known}`);
}
