import type { Method } from '../../core/interfaces/method.ts';
import { ace } from './ace.ts';
import { bvBlend } from './bv-blend.ts';
import { drGrpo } from './dr-grpo.ts';
import { grpo } from './grpo.ts';
import { noiseCorrection } from './noise-correction.ts';
import { nsr } from './nsr.ts';
import { passK } from './pass-k.ts';
import { reinforcePlusPlus } from './reinforce-plus-plus.ts';
import { rlZvp } from './rl-zvp.ts';
import { rloo } from './rloo.ts';

export const advantages: Method[] = [
  grpo,
  drGrpo,
  rloo,
  reinforcePlusPlus,
  passK,
  nsr,
  noiseCorrection,
  rlZvp,
  bvBlend,
  ace,
];
