import { InputError } from '../../core/errors.ts';
import { normalisedPrompt } from '../../core/text/task.ts';
import { hashHalves } from './identity.ts';
import type { Pool } from './pool.ts';
import type { StepOptions } from './settings.ts';

/** Keeps a count such as 2.9999999999999996 from being rounded down to 2. */
const ROUNDING_SLACK = 1e-9;

/** Whole numbers in proportion to the weights, by largest remainder. */
function apportion(total: number, shares: number[]): number[] {
  const exact = shares.map((share) => total * share);
  const counts = exact.map((count) => Math.floor(count + ROUNDING_SLACK));
  const left = total - counts.reduce((sum, count) => sum + count, 0);
  const byRemainder = [...counts.keys()].sort((a, b) => exact[b]! - counts[b]! - (exact[a]! - counts[a]!));
  for (const i of byRemainder.slice(0, left)) counts[i]!++;
  return counts;
}

/**
 * Thins each dataset until the counts follow the weights. No task is repeated. A hash of the prompt ranks the tasks, so
 * a larger mixture contains a smaller one.
 */
export async function mix(
  pool: Pool,
  weights: Record<string, number>,
  seed: number,
  options: StepOptions<'mix'>,
): Promise<void> {
  const names = Object.keys(weights).sort();
  const sum = names.reduce((total, name) => total + weights[name]!, 0);
  const shares = names.map((name) => weights[name]! / sum);
  const members = names.map((name) => pool.indices(name));
  const limits = members.map(({ length }, i) => Math.floor(length / shares[i]! + ROUNDING_SLACK));
  const most = Math.min(...limits);
  if (most < (options.size ?? 1)) {
    const scarce = limits.indexOf(most);
    throw new InputError(
      `The mixture can have at most ${most} tasks, since ${names[scarce]} has ${members[scarce]!.length} left. Lower its weight or the mixture's size, or add data.`,
    );
  }
  const ranks = new Uint32Array(pool.size);
  await pool.measure(
    'ranks',
    async () => (task) => hashHalves(`${seed}\n${normalisedPrompt(task.prompt)}`).slice(1),
    (index, rank) => ranks.set(rank, index),
  );
  const counts = apportion(options.size ?? most, shares);
  const surplus = new Set(
    members.flatMap((indices, i) => indices.sort((a, b) => ranks[a]! - ranks[b]!).slice(counts[i])),
  );
  await pool.sift(
    (_task, _index, dataset) => ({
      reason: 'over-quota',
      detail: `the mixture takes ${counts[names.indexOf(dataset)]} tasks of ${dataset}`,
    }),
    (index) => surplus.has(index),
  );
}
