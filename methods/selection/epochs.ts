import type { Hooks } from '../../core/method.ts';

/** Every task once per epoch, in shuffled order. The step alone gives the position, so there is no cursor to save. */
export const nextInEpoch: Hooks['selector'] = async (count, { step, draw }) => draw((step - 1) * count, count);
