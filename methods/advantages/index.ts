import type { Method } from '../../core/method.ts';
import { drGrpo } from './dr-grpo.ts';
import { grpo } from './grpo.ts';
import { nsr } from './nsr.ts';
import { passK } from './pass-k.ts';
import { reinforcePlusPlus } from './reinforce-plus-plus.ts';
import { rloo } from './rloo.ts';

export const advantages: Method[] = [grpo, drGrpo, rloo, reinforcePlusPlus, passK, nsr];
