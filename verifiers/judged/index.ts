import { checklistReward } from './checklist-reward.ts';
import { logprobJudge } from './logprob-judge.ts';
import { tinyv } from './tinyv.ts';
import { verif } from './verif.ts';

/** For the manual. The registry loads each by itself. */
export const judgedVerifiers = [tinyv, logprobJudge, checklistReward, verif];
