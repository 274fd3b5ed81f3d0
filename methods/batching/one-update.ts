import type { Hooks } from '../../core/method.ts';
import { sum } from '../../core/statistics.ts';

/**
 * The whole step as one update, averaged over its tokens. A trajectory whose verdict is an error is left out. One with
 * no advantage has no gradient, so it counts in the denominator and is spared the backward pass.
 */
export const oneUpdate: Hooks['batcher'] = async (groups) => {
  const counted = groups.flatMap((group) => group.trajectories).filter(({ verdict }) => verdict?.verdict !== 'error');
  const trajectories = counted.filter(({ columns }) => columns.advantage?.some((value) => value !== 0) ?? true);
  const denominator = Math.max(1, sum(counted.map(({ positions }) => positions.length)));
  return [[{ trajectories, coefficient: 1, denominator }]];
};
