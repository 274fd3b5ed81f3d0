import { expect, it } from 'vitest';
import { groupAdvantages } from '../../methods/advantages/grpo.ts';
import { overTokens } from '../../methods/aggregation/token-mean.ts';
import { crossEntropy, oneUpdate } from '../../methods/base-hooks.ts';
import { composeHooks } from '../../methods/compose.ts';
import { ppoClip } from '../../methods/losses/ppo-clip.ts';
import { chooseMethods } from '../../methods/registry.ts';

const groupOf = (...rewards) => ({
  trajectories: rewards.map((reward) => ({
    reward,
    verdict: { verdict: reward === undefined ? 'error' : 'wrong' },
    positions: [1, 2],
    columns: {},
  })),
});
const advantagesOf = async (group) =>
  (await groupAdvantages([group]))[0].trajectories.map(({ columns }) => Number(columns.advantage[0].toFixed(4)));

it('standardises rewards within a group, leaving errors out and ties at zero', async () => {
  // Mean 1/4, sample deviation 1/2.
  expect(await advantagesOf(groupOf(1, 0, 0, 0))).toEqual([1.5, -0.5, -0.5, -0.5]);
  expect(await advantagesOf(groupOf(3, undefined, 1, 2))).toEqual([1, 0, -1, 0]);
  expect(await advantagesOf(groupOf(0.1, 0.1, 0.1))).toEqual([0, 0, 0]);
});

it("counts a zero-variance group's tokens in the denominator, and not an error's", async () => {
  const [[term]] = await oneUpdate(await groupAdvantages([groupOf(1, 0, undefined), groupOf(1, 1)]));
  expect((await overTokens(term)).denominator).toBe(8);
});

it.each([
  ['cross-entropy', crossEntropy],
  ["PPO's clipped loss", ppoClip],
])("the weights of %s are minus its value's slope", (_name, loss) => {
  const trajectory = { columns: { advantage: [1, 1, 1, -2, -2, -2], old: [-1, -1, -1, -1, -1, -1] } };
  const logprobs = [-1.5, -1.05, -0.5, -1.5, -0.95, -0.5];
  const valueAt = (index, shift) =>
    loss({ trajectory, logprobs: logprobs.map((value, i) => value + (i === index ? shift : 0)) }).value;
  for (const [i, weight] of loss({ trajectory, logprobs }).weights.entries()) {
    expect(weight).toBeCloseTo(-(valueAt(i, 1e-6) - valueAt(i, -1e-6)) / 2e-6, 6);
  }
});

it('clips only a ratio that has already moved far the way its advantage wants', () => {
  const trajectory = { columns: { advantage: [1, 1, -1, -1], old: [0, 0, 0, 0] } };
  const { value, weights } = ppoClip({ trajectory, logprobs: [2, 0.5, 2, 0.5].map(Math.log) });
  expect(weights).toEqual([0, 0.5, -2, 0]);
  expect(value).toBeCloseTo(-1.2 - 0.5 + 2 + 0.8);
});

it('wraps hooks in recipe order, each with its own options and state', async () => {
  const tagging = (name) => ({
    name,
    state: () => ({ calls: 0 }),
    hooks: {
      async control(metrics, { options, state }, next) {
        state.calls += 1;
        return { stop: `${options.tag}(${(await next(metrics)).stop ?? ''})` };
      },
    },
  });
  const methods = [
    { name: 'b', tag: 'outer' },
    { name: 'a', tag: 'inner' },
  ];
  const states = { a: { calls: 4 } };
  const hooks = composeHooks('rl', chooseMethods({ kind: 'rl', methods }, [tagging('a'), tagging('b')]), states);
  expect(await hooks.control({}, {})).toEqual({ stop: 'outer(inner())' });
  expect(states).toEqual({ a: { calls: 5 }, b: { calls: 1 } });
});

it('refuses two methods that replace the same hook', () => {
  const mine = { name: 'mine', replaces: ['advantage'], hooks: {} };
  expect(() => chooseMethods({ kind: 'rl', methods: ['grpo', 'mine'] }, [mine])).toThrow(/both replace the advantage/);
});
