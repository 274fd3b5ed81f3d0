import type { Method } from '../../core/interfaces/method.ts';
import { confidenceReward } from './confidence-reward.ts';
import { overlongPenalty } from './overlong-penalty.ts';
import { randomLengthLimit } from './random-length-limit.ts';
import { rlcr } from './rlcr.ts';

export const rewards: Method[] = [overlongPenalty, randomLengthLimit, confidenceReward, rlcr];
