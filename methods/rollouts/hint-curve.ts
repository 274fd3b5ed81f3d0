/** How accuracy rises with the share of a solution that is given: floor + (1 - floor) x logistic(slope x (share - middle)). */
import { mean, sum } from '../../core/statistics.ts';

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

const GRID = 10;
const ZOOMS = 5;
const MAX_SLOPE = 100;

/** The best floor has a closed form. */
function curveAt(slope: number, middle: number, trials: Trial[]): Curve {
  const room = trials.map(({ share }) => 1 / (1 + Math.exp(slope * (share - middle))));
  const missed = trials.map(({ accuracy }) => 1 - accuracy);
  const scale = Math.min(1, sum(room.map((own, i) => own * missed[i]!)) / sum(room.map((own) => own ** 2)));
  return { floor: 1 - scale, slope, middle, error: sum(room.map((own, i) => (scale * own - missed[i]!) ** 2)) };
}

/** Least squares on ever finer grids: a few noisy points give a gradient method flat ground to stall on. */
function bestCurve(trials: Trial[]): Curve {
  let best = curveAt(Math.sqrt(MAX_SLOPE), 0.5, trials);
  for (let zoom = 0; zoom < ZOOMS; zoom++) {
    const [{ slope, middle }, pitch] = [best, 1 / GRID / 3 ** zoom];
    for (let i = -GRID; i <= GRID; i++) {
      const tried = Math.max(1, Math.min(MAX_SLOPE, slope * Math.sqrt(MAX_SLOPE) ** (i * pitch)));
      for (let j = -GRID; j <= GRID; j++) {
        const curve = curveAt(tried, middle + j * pitch, trials);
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
