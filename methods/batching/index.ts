import type { Method } from '../../core/method.ts';
import { minibatches } from './minibatches.ts';
import { overlongFilter } from './overlong-filter.ts';

export const batching: Method[] = [minibatches, overlongFilter];
