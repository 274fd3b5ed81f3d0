import type { Method } from '../../core/method.ts';
import { tokenMean } from './token-mean.ts';

export const aggregation: Method[] = [tokenMean];
