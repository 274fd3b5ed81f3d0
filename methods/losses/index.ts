import type { Method } from '../../core/interfaces/method.ts';
import { acpo } from './acpo.ts';
import { cispo } from './cispo.ts';
import { clipHigher } from './clip-higher.ts';
import { cppo } from './cppo.ts';
import { dualClip } from './dual-clip.ts';
import { gspo } from './gspo.ts';
import { kl } from './kl.ts';
import { simko } from './simko.ts';
import { truncatedIs } from './truncated-is.ts';

export const losses: Method[] = [clipHigher, dualClip, gspo, cispo, acpo, cppo, simko, kl, truncatedIs];
