import type { Hooks } from '../../core/method.ts';

export const sampleAndVerify: Hooks['rollout'] = (tasks, context) => context.sampleAndVerify(tasks);
