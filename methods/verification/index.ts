import type { Method } from '../../core/interfaces/method.ts';
import { laser } from './laser.ts';
import { grpoVerif, rise } from './rise.ts';
import { rlV } from './rl-v.ts';

export const verification: Method[] = [rise, grpoVerif, rlV, laser];
