import type { Method } from '../../core/interfaces/method.ts';
import { c3po } from './c3po.ts';
import { minibatches } from './minibatches.ts';
import { overlongFilter } from './overlong-filter.ts';
import { pipo } from './pipo.ts';
import { rolloutReplay } from './rollout-replay.ts';
import { rorecomp } from './rorecomp.ts';

export const batching: Method[] = [minibatches, overlongFilter, c3po, pipo, rolloutReplay, rorecomp];
