import type { Attempt } from '../attempts/attempt.ts';
import { stopwatch } from '../attempts/pace.ts';
import type { Progress } from '../core/runs/progress.ts';
import { sum } from '../core/statistics.ts';
import type { Loop } from './loop.ts';

const STEPS_AVERAGED = 20;

/** Turns steps into progress: the latest metrics, and speed and time left from the last few steps. */
export function createReporter(attempt: Attempt, steps: number): { onStep: Loop['onStep']; onBatch(): void } {
  let latest: Omit<Progress, 'stage'> = { doing: 'starting', steps };
  let sinceStep = stopwatch();
  const recent: { seconds: number; tokens: number }[] = [];
  return {
    onBatch: () => attempt.progress(latest),
    onStep({ step, health }, { reward, loss, gradNorm, signal, tokens = 0 }, replayed) {
      for (const warning of Object.values(health.warnings)) attempt.warn(warning);
      if (!replayed) recent.push({ seconds: sinceStep(), tokens });
      recent.splice(0, recent.length - STEPS_AVERAGED);
      sinceStep = stopwatch();
      const seconds = sum(recent.map((entry) => entry.seconds));
      const speed = recent.length > 0 && {
        tokensPerSecond: sum(recent.map((entry) => entry.tokens)) / seconds,
        secondsLeft: (seconds / recent.length) * (steps - step),
      };
      latest = { doing: replayed ? 'replaying' : 'step', step, steps, reward, loss, gradNorm, signal, ...speed };
      attempt.progress(latest);
    },
  };
}
