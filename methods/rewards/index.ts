import type { Method } from '../../core/method.ts';

export const rewards: Method[] = [];
