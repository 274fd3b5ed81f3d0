import type { Method } from '../../core/method.ts';
import { dynamicSampling } from './dynamic-sampling.ts';
import { specRl } from './spec-rl.ts';

export const rollouts: Method[] = [dynamicSampling, specRl];
