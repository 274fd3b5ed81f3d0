import { expect } from 'vitest';
import { Random } from '../../core/random.ts';
import { composeHooks } from '../../methods/compose.ts';
import { chooseMethods } from '../../methods/registry.ts';

/** An answer of `length` tokens after a one-token prompt. A reward of 1 is correct, and none is a failed check. */
export function answer(reward, { length = 2, ...rest } = {}) {
  const verdict = reward === undefined ? 'error' : reward === 1 ? 'correct' : 'wrong';
  return {
    tokens: Array.from({ length: length + 1 }, (_, i) => i + 10),
    promptLength: 1,
    positions: Array.from({ length }, (_, i) => i + 1),
    text: '',
    stop: 'stop',
    temperature: 1,
    version: 0,
    verdict: { verdict, reward: reward ?? 0 },
    reward,
    columns: {},
    ...rest,
  };
}

export const task = (id, rest = {}) => ({
  id: String(id),
  prompt: [{ role: 'user', content: String(id) }],
  answer: '',
  traces: [],
  row: {},
  ...rest,
});

/** Each of `answers` is a reward, or a whole answer. */
export const group = (answers, id = 'a', rest = {}) => ({
  task: task(id),
  trajectories: answers.map((each) => (typeof each === 'object' ? each : answer(each))),
  ...rest,
});

/** The hooks of a stage with these methods, around the real base hooks. `call(hook, input, context)` runs one. */
export function stageWith(methods, { kind = 'rl', ...settings } = {}) {
  const [states, metrics] = [{}, {}];
  const hooks = composeHooks(kind, chooseMethods({ kind, methods }, []), states);
  const call = (hook, input, { step = 1, ...context } = {}) =>
    hooks[hook](input, {
      step,
      steps: 10,
      round: 0,
      sampleAndVerify: async (tasks) => context.verify(await context.sample(tasks)),
      settings: { kind, prompts: 4, samples: 4, maxTokens: 10, temperature: 1, ...settings },
      random: (...coordinates) => new Random(step, ...coordinates),
      measure: (name, value) => Object.assign(metrics, { [name]: value }),
      ...context,
    });
  return { call, states, metrics };
}

export const rounded = (value, digits = 4) =>
  Array.isArray(value) ? value.map((each) => rounded(each, digits)) : Number(value.toFixed(digits)) + 0;

/** Where the definition holds something constant, pass a `value` that does too. */
export function expectWeightsToBeSlopes(loss, input, value = (shifted) => loss(shifted).value) {
  const slope = (shift) => -(value(shift(1e-6)) - value(shift(-1e-6))) / 2e-6;
  const bump = (values, index, by) => values.map((each, i) => each + (i === index ? by : 0));
  const { weights, alternativeWeights } = loss(input);
  expect(weights).toHaveLength(input.logprobs.length);
  for (const [i, weight] of weights.entries()) {
    expect(weight).toBeCloseTo(
      slope((by) => ({ ...input, logprobs: bump(input.logprobs, i, by) })),
      5,
    );
  }
  for (const [i, others] of (input.alternatives ?? []).entries()) {
    for (const j of others.keys()) {
      const shift = (by) => ({ ...input, alternatives: input.alternatives.with(i, bump(others, j, by)) });
      expect(alternativeWeights?.[i][j] ?? 0).toBeCloseTo(slope(shift), 5);
    }
  }
}
