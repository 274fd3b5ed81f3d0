import type { LossInput, LossValue } from '../../core/method.ts';

const CLIP = 0.2;

/** PPO's clipped loss. Without an `old` column this is the batch's first update, where every ratio is exactly 1. */
export function ppoClip({ trajectory: { columns }, logprobs }: LossInput): LossValue {
  let value = 0;
  const weights = logprobs.map((logprob, i) => {
    const advantage = columns.advantage![i]!;
    const ratio = Math.exp(logprob - (columns.old?.[i] ?? logprob));
    const clipped = advantage > 0 ? Math.min(ratio, 1 + CLIP) : Math.max(ratio, 1 - CLIP);
    value -= advantage * clipped;
    return clipped === ratio ? advantage * ratio : 0;
  });
  return { value, weights };
}
