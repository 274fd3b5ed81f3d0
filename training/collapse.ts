/**
 * Recognises a collapse in a stage's recent metrics: the reward falls, or entropy, length or loss jumps, and stays so.
 */
import type { Metrics } from '../core/runs/records.ts';
import { mean, sum } from '../core/statistics.ts';

/** The metrics of one step that can show a collapse. */
export type Vitals = Partial<Record<(typeof VITALS)[number], number>> & { step: number };

export interface Series {
  history: readonly Vitals[];
  /** A change must last this many steps, since one batch may just be hard. */
  minSteps: number;
}

export interface Collapse {
  /** The first step that shows it. */
  step: number;
  /** Such as "the mean reward fell from 0.21 to 0.01". */
  finding: string;
}

const VITALS = ['reward', 'correct', 'entropy', 'length', 'cutOff', 'loss'] as const;
const STEPS_KEPT = 100;
/** To count as a collapse, the reward must fall to this share of its earlier mean or less, and by at least MIN_FALL. */
const SHARE_LEFT = 0.3;
const MIN_FALL = 0.05;

export function withVitals(history: readonly Vitals[], step: number, metrics: Metrics): Vitals[] {
  const vitals = Object.fromEntries(VITALS.flatMap((name) => (name in metrics ? [[name, metrics[name]]] : [])));
  return [...history, { ...vitals, step }].slice(-STEPS_KEPT);
}

const figure = (value: number): string => value.toFixed(value >= 10 ? 0 : 2);
const median = (values: number[]): number => values.toSorted((a, b) => a - b)[Math.floor(values.length / 2)]!;

/** KL(Bernoulli(share) || Bernoulli(from)). */
function divergence(share: number, from: number): number {
  const term = (p: number, q: number): number => (p > 0 ? p * Math.log(p / q) : 0);
  return term(share, from) + term(1 - share, 1 - from);
}

/**
 * Change-point detection on the reward: tries each step as the start of a fall, and keeps the one with the highest
 * z-score, if that reaches `minZ`. `trials` is the number of independent outcomes that one step counts as. The score
 * comes from a binomial likelihood ratio, because when few answers are right, a normal approximation mistakes the steps
 * after one lucky batch for a fall.
 */
export function rewardFall({ history, minSteps }: Series, trials: number, minZ: number): Collapse | undefined {
  const isShare = history.every(({ reward = 0 }) => reward >= 0 && reward <= 1);
  const values = history.map((vitals) => (isShare ? vitals.reward : vitals.correct) ?? 0);
  const [total, pooled] = [sum(values), mean(values)];
  let [best, earlier] = [undefined as (Collapse & { z: number }) | undefined, 0];
  for (let split = 1; split <= values.length - minSteps; split++) {
    earlier += values[split - 1]!;
    const [before, after] = [earlier / split, Math.max(0, total - earlier) / (values.length - split)];
    if (after > SHARE_LEFT * before || before - after < MIN_FALL) continue;
    const evidence = split * divergence(before, pooled) + (values.length - split) * divergence(after, pooled);
    const z = Math.sqrt(2 * trials * evidence);
    if (z < (best?.z ?? minZ)) continue;
    const finding = `${isShare ? 'the mean reward' : 'the share of correct answers'} fell from ${figure(before)} to ${figure(after)}`;
    best = { z, step: history[split]!.step, finding };
  }
  return best && { step: best.step, finding: best.finding };
}

const JUMPS = {
  entropy: { noun: 'entropy', isFar: (value: number, usual: number) => value > Math.max(3 * usual, usual + 0.5) },
  length: { noun: 'the mean length', isFar: (value: number, usual: number) => value > 2 * usual || value < usual / 4 },
  cutOff: { noun: 'the share of truncated answers', isFar: (value: number, usual: number) => value > usual + 0.6 },
  loss: { noun: 'the loss', isFar: (value: number, usual: number) => value > Math.max(2 * usual, usual + 2) },
};

/** A metric whose last steps are all far from its usual value before them. */
export function jumpIn({ history, minSteps }: Series, name: keyof typeof JUMPS): Collapse | undefined {
  if (history.length <= minSteps) return undefined;
  const { noun, isFar } = JUMPS[name];
  const values = history.map((vitals) => vitals[name] ?? 0);
  const typical = median(values.slice(0, -minSteps));
  // A loss that diverges from the start drags its median up with it.
  const usual = name === 'loss' ? Math.min(typical, values[0]!) : typical;
  const first = values.findLastIndex((value) => !isFar(value, usual)) + 1;
  if (values.length - first < minSteps) return undefined;
  const finding = `${noun} jumped from ${figure(usual)} to ${figure(mean(values.slice(first)))}`;
  return { step: history[first]!.step, finding };
}

/**
 * It is normal for answers to grow longer or shorter as a policy learns, so a jump counts only where the reward has not
 * risen.
 */
export function jumpsWithoutGain(series: Series): Collapse[] {
  const { history, minSteps } = series;
  const rewards = history.map(({ reward = 0 }) => reward);
  const [before, lately] = [mean(rewards.slice(0, -minSteps)), mean(rewards.slice(-minSteps))];
  const names = [
    ...(lately <= before ? (['entropy', 'cutOff'] as const) : []),
    ...(lately < before - MIN_FALL ? (['length'] as const) : []),
  ];
  return names.flatMap((name) => jumpIn(series, name) ?? []);
}
