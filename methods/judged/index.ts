import type { Method } from '../../core/interfaces/method.ts';
import { reasoningArena } from './reasoning-arena.ts';

export const judged: Method[] = [reasoningArena];
