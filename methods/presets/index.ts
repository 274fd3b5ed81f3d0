import type { Method } from '../../core/method.ts';
import { dapo } from './dapo.ts';

export const presets: Method[] = [dapo];
