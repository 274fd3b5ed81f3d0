import type { LossInput, LossValue } from '../../core/interfaces/method.ts';
import { sum } from '../../core/statistics.ts';

export function crossEntropy({ logprobs }: LossInput): LossValue {
  return { value: -sum(logprobs), weights: logprobs.map(() => 1) };
}
