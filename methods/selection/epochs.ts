import type { Hooks } from '../../core/interfaces/method.ts';

/**
 * Every task once per epoch, in shuffled order. The step alone gives the position, so there is no cursor to save. Later
 * rounds of a step draw at random, and leave the epoch's order alone.
 */
export const nextInEpoch: Hooks['selector'] = async (count, { step, round, tasks, draw, random }) => {
  if (round === 0) return draw((step - 1) * count, count);
  const order = random('extra tasks').shuffled(tasks);
  return Array.from({ length: count }, (_, i) => order[i % order.length]!);
};
