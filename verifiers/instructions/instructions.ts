/** The `instructions` verifier, for rows in IFEval's layout. */
import { z } from 'zod';
import type { Verifier } from '../../core/interfaces/verifier.ts';
import { type Follows, KINDS } from './kinds.ts';

const options = z.strictObject({
  mode: z.enum(['strict', 'loose']).default('strict'),
  partial: z.boolean().default(false).describe('Reward the share of instructions followed, not all or nothing'),
});

/** A CSV file or spreadsheet holds a list as JSON text. */
function fromJson(value: unknown): unknown {
  try {
    return typeof value === 'string' ? JSON.parse(value) : value;
  } catch {
    return value;
  }
}

const rowSchema = z.object({
  instruction_id_list: z.preprocess(fromJson, z.array(z.string()).min(1)),
  kwargs: z.preprocess(
    fromJson,
    z.array(z.preprocess(fromJson, z.record(z.string(), z.unknown()).nullable())).nullish(),
  ),
});

const describe = ({ issues: [issue] }: z.ZodError): string => `${issue!.path.join('.')}: ${issue!.message}`;

/** The row's checks by name, or what is wrong with the row. A kind that occurs again is `kind#2`. */
function checksOf(row: Record<string, unknown>): Map<string, Follows> | string {
  const parsed = rowSchema.safeParse(row);
  if (!parsed.success) return `the row's ${describe(parsed.error)}`;
  const { instruction_id_list: ids, kwargs } = parsed.data;
  if (kwargs && kwargs.length !== ids.length)
    return `the row has ${ids.length} instructions but ${kwargs.length} kwargs`;
  const checks = new Map<string, Follows>();
  for (const [i, prefixed] of ids.entries()) {
    const id = prefixed.replace(/^en:/, '');
    const check = KINDS.get(id)?.safeParse(kwargs?.[i] ?? {});
    if (!check) return `there is no instruction ${id}`;
    if (!check.success) return `the kwargs of ${id} need ${describe(check.error)}`;
    let name = id;
    for (let repeat = 2; checks.has(name); repeat++) name = `${id}#${repeat}`;
    checks.set(name, check.data);
  }
  return checks;
}

/** The loose mode forgives an opening line, a closing line and Markdown emphasis. */
function looseVersions(response: string): string[] {
  const lines = response.split('\n');
  const cut = [lines, lines.slice(1), lines.slice(0, -1), lines.slice(1, -1)].map((kept) => kept.join('\n').trim());
  return [...new Set([response, ...cut, ...cut.map((text) => text.replaceAll('*', ''))])];
}

export const instructions: Verifier<z.infer<typeof options>> = {
  name: 'instructions',
  summary: "The response follows each of the row's IFEval instructions",
  options,
  verify({ response, row, options: { mode, partial } }) {
    const checks = checksOf(row);
    if (typeof checks === 'string') return { verdict: 'error', reward: 0, reason: checks };
    const versions = (mode === 'loose' ? looseVersions(response) : [response]).filter((text) => text.trim());
    const parts = Object.fromEntries([...checks].map(([name, follows]) => [name, Number(versions.some(follows))]));
    const missed = Object.keys(parts).filter((name) => !parts[name]);
    if (missed.length === 0) return { verdict: 'correct', reward: 1, parts };
    const reward = partial ? 1 - missed.length / checks.size : 0;
    return { verdict: 'wrong', reward, parts, reason: `not followed: ${missed.join(', ')}` };
  },
};
