/** Intervals over a few seeds, where the normal approximation would be far too narrow. */

import { createRequire } from 'node:module';
import type { SeedMean } from '../core/recipe/sweep.ts';
import { mean, standardDeviation } from '../core/statistics.ts';

// The CommonJS build is ready at once. The ES module compiles its WebAssembly in the background, and has no types.
const cephes: { stdtri(degreesOfFreedom: number, p: number): number } = createRequire(import.meta.url)('cephes');

/** The 97.5% quantile of Student's t: the multiple of the standard error that gives a two-sided 95% interval. */
export const studentT95 = (degreesOfFreedom: number): number => cephes.stdtri(degreesOfFreedom, 0.975);

/**
 * The mean of one value per seed, with Student's interval, kept within [`least`, 1]. Scores are discrete, so a few
 * seeds can agree exactly by chance. Their standard deviation is therefore taken to be at least `step`, which is what
 * one more correct answer adds to a score.
 */
export function seedMean(values: readonly number[], step: number, least: 0 | -1): SeedMean {
  const [average, seeds] = [mean(values), values.length];
  // Differences that cancel leave rounding error, which would print as -0.0.
  const value = Math.abs(average) < 1e-12 ? 0 : average;
  if (seeds < 2) return { value, seeds };
  const half = (studentT95(seeds - 1) * Math.max(step, standardDeviation(values))) / Math.sqrt(seeds);
  return { value, low: Math.max(least, value - half), high: Math.min(1, value + half), seeds };
}
