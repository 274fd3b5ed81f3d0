import type { Method } from '../../core/interfaces/method.ts';
import { constantMean } from './constant-mean.ts';
import { sequenceMean } from './sequence-mean.ts';
import { sequenceSum } from './sequence-sum.ts';
import { tokenMean } from './token-mean.ts';

export const aggregation: Method[] = [tokenMean, sequenceMean, sequenceSum, constantMean];
