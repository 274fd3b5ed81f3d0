import { Runtime } from '@temporalio/worker';
import type { Progress } from '../core/runs/progress.ts';

const GAUGES = {
  step: 'temper_step',
  reward: 'temper_reward',
  loss: 'temper_loss',
  gradNorm: 'temper_grad_norm',
  tokensPerSecond: 'temper_tokens_per_second',
  secondsLeft: 'temper_seconds_left',
} as const;

/**
 * Publishes progress as Prometheus gauges. The run id is not a label, since its cardinality is unbounded; logs have it.
 */
export function progressGauges(): (progress: Progress) => void {
  const { metricMeter } = Runtime.instance();
  const gauges = Object.entries(GAUGES).map(
    ([key, name]) => [key as keyof typeof GAUGES, metricMeter.createGauge(name, 'float')] as const,
  );
  return (progress) => {
    for (const [key, gauge] of gauges) {
      const value = progress[key];
      // The SDK refuses negative values, which a reward or a policy loss can take.
      if (value !== undefined && value >= 0) gauge.set(value, { stage: progress.stage });
    }
  };
}
