/** Turns zod's validation issues into messages that name the key and the fix. */
import { z } from 'zod';
import { suggestion } from '../text/suggestion.ts';
import { formatLimit } from './limits.ts';

type Issue = z.core.$ZodIssue;
type Path = readonly PropertyKey[];

const child = (value: unknown, key: PropertyKey): unknown => (value as Record<PropertyKey, unknown> | undefined)?.[key];

export const valueAt = (value: unknown, path: Path): unknown => path.reduce(child, value);

/** The keys that the schema allows at a path of the value. */
function keysAt(schema: z.core.$ZodType, value: unknown, path: Path): string[] {
  const [key, ...rest] = path;
  if (schema instanceof z.ZodUnion) {
    const fits = (option: z.core.$ZodType): boolean =>
      !(option instanceof z.ZodObject && option.shape.kind) ||
      option.shape.kind.safeParse(child(value, 'kind')).success;
    return schema.options.filter(fits).flatMap((option) => keysAt(option, value, path));
  }
  if (schema instanceof z.ZodObject) {
    if (key === undefined) return Object.keys(schema.shape);
    const inner = schema.shape[key as string];
    return inner ? keysAt(inner, child(value, key), rest) : [];
  }
  if (schema instanceof z.ZodArray) return key === undefined ? [] : keysAt(schema.element, child(value, key), rest);
  if (schema instanceof z.ZodRecord) return key === undefined ? [] : keysAt(schema.valueType, child(value, key), rest);
  const { innerType } = schema._zod.def as { innerType?: z.core.$ZodType };
  return innerType ? keysAt(innerType, value, path) : [];
}

/** Of a union's branches, report the one that the value came closest to. */
function closest(issue: Issue): Issue[] {
  if (issue.code !== 'invalid_union') return [issue];
  const ofOtherType = (branch: Issue[]): boolean =>
    branch.some((inner) => inner.path.length === 0 && ['invalid_type', 'invalid_union'].includes(inner.code));
  const [best] = issue.errors.filter((branch) => !ofOtherType(branch)).sort((a, b) => a.length - b.length);
  return best?.flatMap((inner) => closest({ ...inner, path: [...issue.path, ...inner.path] })) ?? [issue];
}

const isPastLimit = (issue: Issue): issue is z.core.$ZodIssueTooBig =>
  issue.code === 'too_big' && ['number', 'int'].includes(issue.origin) && issue.inclusive === true;

/** What is wrong with a number that is too large. Undefined for any other issue. */
export const limitMessage = (issue: Issue): string | undefined =>
  isPastLimit(issue) ? `the limit is ${formatLimit(Number(issue.maximum))}` : undefined;

/**
 * Like `safeParse`, except that a number may pass its limit if `stored` has the same number there. A run keeps the
 * numbers that it was planned with, even where a later release has put a limit on them.
 */
export function parseKeepingStored<Output>(
  schema: z.ZodType<Output>,
  input: unknown,
  stored: unknown,
): z.ZodSafeParseResult<Output> {
  const parsed = schema.safeParse(input);
  const kept = (parsed.error?.issues ?? [])
    .flatMap(closest)
    .filter(isPastLimit)
    .filter(({ path }) => valueAt(stored, path) === valueAt(input, path));
  if (kept.length === 0) return parsed;
  const put = (whole: unknown, path: Path, value: unknown): void =>
    void Object.assign(valueAt(whole, path.slice(0, -1)) as object, { [path.at(-1)!]: value });
  const withinLimits = structuredClone(input);
  for (const { path, maximum } of kept) put(withinLimits, path, Number(maximum));
  const reparsed = schema.safeParse(withinLimits);
  if (reparsed.success) for (const { path } of kept) put(reparsed.data, path, valueAt(stored, path));
  return reparsed;
}

function place(path: Path): string {
  const steps = path.map((key) => (typeof key === 'number' ? `[${key}]` : `.${String(key)}`));
  return steps.join('').replace(/^\./, '') || '(top level)';
}

function sentences(issue: Issue, schema: z.ZodType, input: unknown): string[] {
  const value = valueAt(input, issue.path);
  if (issue.code === 'unrecognized_keys') {
    const known = [...new Set(keysAt(schema, input, issue.path))];
    return issue.keys.map((key) => `unknown key "${key}". ${suggestion(key, known)}`);
  }
  if (value === undefined) return ['is missing.'];
  if (issue.code === 'invalid_key') return issue.issues.map((inner) => `${inner.message}.`);
  if (isPastLimit(issue)) return [`${limitMessage(issue)} (got ${value}).`];
  const message = issue.message.replace(/^Invalid input:? ?/, '') || 'this form is not accepted';
  // JSON would show YAML's .inf and .nan as null.
  const shown = typeof value === 'number' ? value : JSON.stringify(value);
  return [`${message}${typeof value === 'object' ? '' : ` (got ${shown})`}.`];
}

/** One indented line per mistake, with its place and the fix. */
export function explainIssues(error: z.ZodError, schema: z.ZodType, input: unknown): string {
  const issues = error.issues.flatMap(closest);
  // An integer above 2^53 gives two issues: zod's safe-integer bound, then the key's limit. Report only the second.
  const isSuperseded = (issue: Issue, i: number): boolean =>
    isPastLimit(issue) &&
    issues.slice(i + 1).some((later) => isPastLimit(later) && place(later.path) === place(issue.path));
  return issues
    .filter((issue, i) => !isSuperseded(issue, i))
    .flatMap((issue) => sentences(issue, schema, input).map((sentence) => `  ${place(issue.path)}: ${sentence}`))
    .join('\n');
}
