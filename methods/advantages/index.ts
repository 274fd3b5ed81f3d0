import type { Method } from '../../core/method.ts';
import { grpo } from './grpo.ts';

export const advantages: Method[] = [grpo];
