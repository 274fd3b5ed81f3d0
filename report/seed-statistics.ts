/** Intervals over a few seeds, where the normal approximation would be far too narrow. */

import type { SeedMean } from '../core/recipe/sweep.ts';
import { mean, standardDeviation } from '../core/statistics.ts';

/** The chance that Student's t lies within ±√freedom · tan(angle). For whole degrees of freedom it is a finite sum. */
function centralMass(angle: number, freedom: number): number {
  const isOdd = freedom % 2 === 1;
  let total = 0;
  for (let k = isOdd ? 3 : 2, term = isOdd ? Math.cos(angle) : 1; k <= freedom; k += 2) {
    total += term;
    term *= (Math.cos(angle) ** 2 * (k - 1)) / k;
  }
  return isOdd ? (2 / Math.PI) * (angle + Math.sin(angle) * total) : Math.sin(angle) * total;
}

/** The multiple of the standard error that gives a two-sided 95% interval. */
export function studentT95(freedom: number): number {
  let [low, high] = [0, Math.PI / 2];
  for (let halving = 0; halving < 50; halving++) {
    const middle = (low + high) / 2;
    if (centralMass(middle, freedom) < 0.95) low = middle;
    else high = middle;
  }
  return Math.sqrt(freedom) * Math.tan(low);
}

/**
 * The mean of one value per seed, with Student's interval, kept within [`least`, 1]. Scores come in steps, so a few
 * seeds can agree exactly by luck: their spread counts as at least `step`, the worth of one answer.
 */
export function seedMean(values: readonly number[], step: number, least: 0 | -1): SeedMean {
  const [average, seeds] = [mean(values), values.length];
  // Differences that cancel leave rounding error, which would print as -0.0.
  const value = Math.abs(average) < 1e-12 ? 0 : average;
  if (seeds < 2) return { value, seeds };
  const half = (studentT95(seeds - 1) * Math.max(step, standardDeviation(values))) / Math.sqrt(seeds);
  return { value, low: Math.max(least, value - half), high: Math.min(1, value + half), seeds };
}
