import type { Method } from '../../core/method.ts';
import { randomReward } from './random-reward.ts';

export const guards: Method[] = [randomReward];
