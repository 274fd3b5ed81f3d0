import type { Method } from '../../core/method.ts';
import { onPolicyDistill } from './on-policy-distill.ts';

export const distillation: Method[] = [onPolicyDistill];
