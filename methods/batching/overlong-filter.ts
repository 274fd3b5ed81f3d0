import { defineMethod } from '../../core/interfaces/method.ts';
import { filterTrajectories } from '../trajectories.ts';

export const overlongFilter = defineMethod({
  name: 'overlong-filter',
  summary: "Do not train on truncated answers. They still count in their group's baseline",
  source: { paper: 'DAPO', basis: 'a framework' },
  stages: ['rl'],
  surrounds: ['batcher'],
  hooks: { batcher: (groups, _, next) => next(filterTrajectories(groups, ({ stop }) => stop !== 'length')) },
});
