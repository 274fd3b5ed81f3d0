/** Choosing answers for an update, and keeping them for a later one. */

import type { Group, Trajectory } from '../../core/interfaces/trajectory.ts';
import { mean } from '../../core/statistics.ts';

export const keeping = (groups: readonly Group[], isKept: (own: Trajectory) => boolean): Group[] =>
  groups.map((group) => ({ ...group, trajectories: group.trajectories.filter(isKept) }));

export const advantageSize = ({ columns }: Trajectory): number => mean((columns.advantage ?? []).map(Math.abs));
export const hasAdvantage = (own: Trajectory): boolean => advantageSize(own) > 0;

/** Only an answer that the model sampled has the logprobs to take a later ratio against. */
export const isReplayable = ({ columns }: Trajectory): boolean => columns.sampler !== undefined;

/** Without its text, as a state is copied at every step. */
export const forReplay = (own: Trajectory): Trajectory => ({
  ...own,
  text: '',
  columns: { old: own.columns.sampler!, ...own.columns },
});
