import { defineMethod } from '../../core/interfaces/method.ts';
import { keeping } from '../trajectories.ts';

export const overlongFilter = defineMethod({
  name: 'overlong-filter',
  summary: "Do not train on answers that were cut off. They still count in their group's baseline",
  source: { paper: 'DAPO', basis: 'a framework' },
  stages: ['rl'],
  surrounds: ['batcher'],
  hooks: { batcher: (groups, _, next) => next(keeping(groups, ({ stop }) => stop !== 'length')) },
});
