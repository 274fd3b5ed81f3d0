import type { Hooks } from '../../core/method.ts';

export const sampleAndVerify: Hooks['rollout'] = async (tasks, { sample, verify }) => verify(await sample(tasks));
