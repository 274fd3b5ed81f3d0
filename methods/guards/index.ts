import type { Method } from '../../core/interfaces/method.ts';
import { collapseGuard } from './collapse-guard.ts';
import { headroomGate } from './headroom-gate.ts';
import { randomReward } from './random-reward.ts';
import { tokenBudget } from './token-budget.ts';
import { validation } from './validation.ts';

export const guards: Method[] = [headroomGate, validation, collapseGuard, randomReward, tokenBudget];
