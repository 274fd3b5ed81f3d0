import type { Method } from '../../core/interfaces/method.ts';
import { annealedDecoding } from './annealed-decoding.ts';
import { asyncRollout } from './async-rollout.ts';
import { cure } from './cure.ts';
import { dynamicSampling } from './dynamic-sampling.ts';
import { entropyTemperature } from './entropy-temperature.ts';
import { erpo } from './erpo.ts';
import { ocGrpo } from './oc-grpo.ts';
import { prefixRl } from './prefix-rl.ts';
import { seele } from './seele.ts';
import { specRl } from './spec-rl.ts';
import { tfpi } from './tfpi.ts';

export const rollouts: Method[] = [
  dynamicSampling,
  specRl,
  erpo,
  entropyTemperature,
  annealedDecoding,
  cure,
  prefixRl,
  ocGrpo,
  seele,
  tfpi,
  asyncRollout,
];
