/** Notices within a few steps that a run cannot be learning, and names the setting to change. */
import { FatalError } from '../../core/errors.ts';
import type { TrainingSettings } from '../../core/plan.ts';
import type { Metrics } from '../../core/records.ts';
import { mean } from '../../core/statistics.ts';

export interface Health {
  recent: Metrics[];
  /** Steps in a row whose gradient was not finite. */
  nonFinite: number;
  /** The first warning of each kind. */
  warnings: Record<string, string>;
}

interface Where {
  name: string;
  settings: TrainingSettings;
  step: number;
  steps: number;
  /** False if its methods also learn from answers with equal rewards. */
  needsSignal: boolean;
}

const WINDOW = 3;
const MAX_NON_FINITE = 3;

export const healthy = (): Health => ({ recent: [], nonFinite: 0, warnings: {} });

function symptoms(
  recent: Metrics[],
  { settings, needsSignal }: Where,
  key: (setting: string) => string,
): Health['warnings'] {
  if (settings.kind !== 'rl') return {};
  const average = (name: string): number => mean(recent.map((metrics) => metrics[name] ?? 0));
  const found: Health['warnings'] = {};
  if (average('cutOff') >= 0.9) {
    const share = Math.round(average('cutOff') * 100);
    found.cutOff = `${share}% of the answers are cut off at ${settings.maxTokens} tokens. Raise ${key('maxTokens')}.`;
  }
  if (needsSignal && average('signal') === 0 && average('gradNorm') === 0) {
    const fix =
      average('correct') > 0.5
        ? `The model solves these problems already: give ${key('data')} harder ones`
        : `Check the verifier with temper rollouts, warm up with a distill stage, or give ${key('data')} easier problems`;
    found.signal = `No group carries signal: all of a prompt's answers get one reward. ${fix}, or raise ${key('samples')}.`;
  }
  return found;
}

export function examine(health: Health, metrics: Metrics, where: Where): Health {
  const { name, step, steps } = where;
  const key = (setting: string): string => `stages.${name}.${setting}`;
  const recent = [...health.recent, metrics].slice(-WINDOW);
  const nonFinite = metrics.refusedUpdates ? health.nonFinite + 1 : 0;
  if (nonFinite >= MAX_NON_FINITE) {
    throw new FatalError(
      `The gradient was not finite in steps ${step - nonFinite + 1} to ${step}. None of it reached the weights. ` +
        `Use temper fork to go on from an earlier step with a lower ${key('learningRate')}.`,
    );
  }
  const found = recent.length >= Math.min(WINDOW, steps) ? symptoms(recent, where, key) : {};
  if (nonFinite > 0) found.nonFinite = `Step ${step} had a non-finite gradient, and its update was skipped.`;
  return { recent, nonFinite, warnings: { ...found, ...health.warnings } };
}
