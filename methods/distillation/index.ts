import type { Method } from '../../core/interfaces/method.ts';
import { directOpd } from './direct-opd.ts';
import { entropyCheckpoint } from './entropy-checkpoint.ts';
import { fest } from './fest.ts';
import { onPolicyDistill } from './on-policy-distill.ts';
import { pear } from './pear.ts';
import { rejectionFilter } from './rejection-filter.ts';
import { rgOpd } from './rg-opd.ts';
import { srl } from './srl.ts';

export const distillation: Method[] = [
  rejectionFilter,
  onPolicyDistill,
  rgOpd,
  directOpd,
  pear,
  srl,
  fest,
  entropyCheckpoint,
];
