import type { Method } from '../../core/method.ts';

export const presets: Method[] = [];
