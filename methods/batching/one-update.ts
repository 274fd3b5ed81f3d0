import type { Hooks } from '../../core/interfaces/method.ts';
import { isGraded, trajectoriesOf, updateOf } from '../trajectories.ts';

/** The whole step as one update. */
export const oneUpdate: Hooks['batcher'] = async (groups) => [updateOf(trajectoriesOf(groups).filter(isGraded))];
