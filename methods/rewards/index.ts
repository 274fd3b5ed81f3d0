import type { Method } from '../../core/method.ts';
import { overlongPenalty } from './overlong-penalty.ts';
import { randomLengthLimit } from './random-length-limit.ts';

export const rewards: Method[] = [overlongPenalty, randomLengthLimit];
