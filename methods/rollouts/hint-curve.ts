/**
 * Chooses the length of seele's next hint. It models accuracy as a function of the share of the solution that is given,
 * accuracy = floor + (1 - floor) x logistic(slope x (share - middle)), fits that curve and inverts it.
 */
import { mean, sum } from '../../core/statistics.ts';

/** The accuracy that was measured with this share of the solution as a hint. */
export interface Trial {
  share: number;
  accuracy: number;
}

interface Curve {
  floor: number;
  slope: number;
  middle: number;
  error: number;
}

/** Grid points on each side of the best fit so far, for each of the two parameters. */
const GRID = 10;
/** How many grids are searched. Each is three times finer than the last. */
const ZOOMS = 5;
const MAX_SLOPE = 100;

/** The best curve with this slope and middle. The least-squares floor has a closed form. */
function curveAt(slope: number, middle: number, trials: Trial[]): Curve {
  const falloff = trials.map(({ share }) => 1 / (1 + Math.exp(slope * (share - middle))));
  const missed = trials.map(({ accuracy }) => 1 - accuracy);
  const scale = Math.min(
    1,
    sum(falloff.map((value, i) => value * missed[i]!)) / sum(falloff.map((value) => value ** 2)),
  );
  return { floor: 1 - scale, slope, middle, error: sum(falloff.map((value, i) => (scale * value - missed[i]!) ** 2)) };
}

/** Least squares by grid search. With a few noisy points the error has plateaus, where gradient descent would stall. */
function bestCurve(trials: Trial[]): Curve {
  let best = curveAt(Math.sqrt(MAX_SLOPE), 0.5, trials);
  for (let zoom = 0; zoom < ZOOMS; zoom++) {
    const [{ slope, middle }, spacing] = [best, 1 / GRID / 3 ** zoom];
    for (let i = -GRID; i <= GRID; i++) {
      const tried = Math.max(1, Math.min(MAX_SLOPE, slope * Math.sqrt(MAX_SLOPE) ** (i * spacing)));
      for (let j = -GRID; j <= GRID; j++) {
        const curve = curveAt(tried, middle + j * spacing, trials);
        if (curve.error < best.error) best = curve;
      }
    }
  }
  return best;
}

/** The share, from 0 to 1, that should give the target accuracy. With too few different shares to fit, it bisects. */
export function nextShare(all: readonly Trial[], target: number): number {
  const trials = [...new Set(all.map(({ share }) => share))].map((share) => ({
    share,
    accuracy: mean(all.filter((trial) => trial.share === share).map(({ accuracy }) => accuracy)),
  }));
  const tooLittle = trials.filter(({ accuracy }) => accuracy <= target).map(({ share }) => share);
  const enough = trials.filter(({ accuracy }) => accuracy >= target).map(({ share }) => share);
  if (trials.length < 3) return (Math.max(0, ...tooLittle) + Math.min(1, ...enough)) / 2;
  const { floor, slope, middle } = bestCurve(trials);
  if (floor >= target) return 0;
  return Math.min(1, Math.max(0, middle - Math.log((1 - target) / (target - floor)) / slope));
}
