import type { Method } from '../../core/interfaces/method.ts';
import { trainAndJump } from './train-and-jump.ts';

export const weights: Method[] = [trainAndJump];
