import type { Method } from '../../core/method.ts';
import { reasoningArena } from './reasoning-arena.ts';

export const judged: Method[] = [reasoningArena];
