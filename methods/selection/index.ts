import type { Method } from '../../core/method.ts';
import { promptReplay } from './prompt-replay.ts';
import { rlve } from './rlve.ts';

export const selection: Method[] = [rlve, promptReplay];
