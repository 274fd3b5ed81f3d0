import { defineMethod } from '../../core/interfaces/method.ts';
import { withRewards } from '../trajectories.ts';

const READS_VERDICTS = 'the other method reads the verdicts, so the control would still learn from the verifier';

export const randomReward = defineMethod({
  name: 'random-reward',
  summary: 'A control experiment: every reward is a coin flip. Any gain that remains did not come from the verifier',
  source: { paper: 'none', basis: 'ours' },
  stages: ['rl'],
  conflicts: {
    'rl-zvp': READS_VERDICTS,
    ace: READS_VERDICTS,
    rorecomp: READS_VERDICTS,
    bbg: READS_VERDICTS,
  },
  hooks: {
    async reward(groups, { random }, next) {
      const coin = random('random-reward');
      return withRewards(await next(groups), () => Number(coin.uniform() < 0.5));
    },
  },
});
