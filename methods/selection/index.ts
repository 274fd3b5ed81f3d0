import type { Method } from '../../core/interfaces/method.ts';
import { bbg } from './bbg.ts';
import { hardFocus } from './hard-focus.ts';
import { lowLikelihood } from './low-likelihood.ts';
import { masteryReview } from './mastery-review.ts';
import { posNegPairing } from './pos-neg-pairing.ts';
import { promptReplay } from './prompt-replay.ts';
import { rlve } from './rlve.ts';
import { viCurl } from './vi-curl.ts';

export const selection: Method[] = [
  rlve,
  promptReplay,
  hardFocus,
  bbg,
  lowLikelihood,
  masteryReview,
  posNegPairing,
  viCurl,
];
