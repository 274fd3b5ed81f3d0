import type { Method } from '../core/interfaces/method.ts';
import { advantages } from './advantages/index.ts';
import { aggregation } from './aggregation/index.ts';
import { batching } from './batching/index.ts';
import { distillation } from './distillation/index.ts';
import { guards } from './guards/index.ts';
import { judged } from './judged/index.ts';
import { losses } from './losses/index.ts';
import { presets } from './presets/index.ts';
import { rewards } from './rewards/index.ts';
import { rollouts } from './rollouts/index.ts';
import { selection } from './selection/index.ts';
import { verification } from './verification/index.ts';
import { weights } from './weights/index.ts';

/** Our training methods, under the headings of docs/methods.md. */
export const library: Record<string, Method[]> = {
  Presets: presets,
  Selection: selection,
  Rollouts: rollouts,
  Rewards: [...rewards, ...judged],
  Advantages: advantages,
  'Batches and replay': batching,
  Aggregation: aggregation,
  Losses: losses,
  Distillation: distillation,
  'Self-verification': verification,
  Weights: weights,
  Guards: guards,
};
