import type { Method } from '../../core/interfaces/method.ts';
import { dapo } from './dapo.ts';

export const presets: Method[] = [dapo];
