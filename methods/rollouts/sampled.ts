import type { Hooks } from '../../core/interfaces/method.ts';

export const sampleAndVerify: Hooks['rollout'] = (tasks, context) => context.sampleAndVerify(tasks);
