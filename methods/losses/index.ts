import type { Method } from '../../core/method.ts';
import { cispo } from './cispo.ts';
import { clipHigher } from './clip-higher.ts';
import { dualClip } from './dual-clip.ts';
import { gspo } from './gspo.ts';
import { kl } from './kl.ts';
import { truncatedIs } from './truncated-is.ts';

export const losses: Method[] = [clipHigher, dualClip, gspo, cispo, kl, truncatedIs];
