import type { Method } from '../../core/method.ts';

export const distillation: Method[] = [];
