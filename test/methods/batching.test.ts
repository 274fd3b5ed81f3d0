import { describe, expect, it } from 'vitest';
import { answer, expectWeightsToBeSlopes, group, rounded, stageWith } from './support.ts';

/** An answer that `idsOf` can tell from the others. */
function credited(id, advantage, { reward = 1, length = 2, ...rest } = {}) {
  const columns = { advantage: Array(length).fill(advantage), sampler: Array(length).fill(-1) };
  return answer(reward, { id, length, columns, ...rest });
}

const answersOf = (update) => update.flatMap(({ trajectories }) => trajectories);
const idsOf = (updates) => updates.map((update) => answersOf(update).map(({ id }) => id));
const pairs = (...names) => names.map((name) => group([credited(`${name}1`, 1), credited(`${name}2`, -1)], name));

describe('minibatches', () => {
  it('trains on every graded answer once an epoch, in whole groups and a new order', async () => {
    const groups = [...pairs(...'abcdef'), group([answer(undefined)])];
    const updates = idsOf(await stageWith([{ name: 'minibatches', updates: 3, epochs: 2 }]).call('batcher', groups));
    expect(updates.map((ids) => [ids.length, new Set(ids.map(([name]) => name)).size])).toEqual(Array(6).fill([4, 2]));
    const epochs = [updates.slice(0, 3).flat(), updates.slice(3).flat()];
    for (const ids of epochs) expect(ids.toSorted().join('')).toBe('a1a2b1b2c1c2d1d2e1e2f1f2');
    expect(epochs[0]).not.toEqual(epochs[1]);
  });

  it('makes no empty update', async () => {
    expect(idsOf(await stageWith(['minibatches']).call('batcher', pairs('a')))).toEqual([['a1'], ['a2']]);
  });
});

it('overlong-filter trains only on finished answers, and dapo adds it when asked', async () => {
  const groups = [group([credited('whole', 1), credited('cut', -1, { stop: 'length' })])];
  const trained = async (method) => idsOf(await stageWith([method]).call('batcher', groups));
  expect(await trained('overlong-filter')).toEqual([['whole']]);
  expect(await trained({ name: 'dapo', overlongFilter: true })).toEqual([['whole']]);
  expect(await trained('dapo')).toEqual([['whole', 'cut']]);
});

describe('c3po', () => {
  const ofLength = (length) => [group([1, 2, 3, 4].map((id) => credited(id, 1, { length })))];
  const lengthsOf = ([update]) => answersOf(update).map(({ positions }) => positions.length);

  it('cuts the last answer at the budget, which stays the denominator of a step that falls short', async () => {
    const { call } = stageWith([{ name: 'c3po', tokens: 7 }]);
    const updates = await call('batcher', ofLength(3));
    expect(lengthsOf(updates)).toEqual([3, 3, 1]);
    expect(answersOf(updates[0])[2]).toMatchObject({ positions: [1], columns: { advantage: [1], sampler: [-1] } });
    const [[short]] = await call('batcher', ofLength(1));
    expect(await call('aggregate', short)).toMatchObject({ denominator: 7, trajectories: { length: 4 } });
  });

  it('takes its budget from the first step, and holds it as answers grow', async () => {
    const { call } = stageWith(['c3po']);
    expect(lengthsOf(await call('batcher', ofLength(2)))).toEqual([2, 2, 2]);
    expect(lengthsOf(await call('batcher', ofLength(5)))).toEqual([5, 1]);
  });
});

describe('pipo', () => {
  /** The last step's updates. Each step has a group with advantages of 3, -1, -1 and -1, and as large a zero-variance one. */
  async function updatesAfter(means, options = {}) {
    const { call } = stageWith([{ name: 'pipo', window: 2, ...options }]);
    let updates;
    for (const [step, reward] of means.entries()) {
      const groupOf = (advantages) => group(advantages.map((advantage) => credited(step, advantage, { reward })));
      const groups = [groupOf([3, -1, -1, -1]), groupOf([0, 0, 0, 0])];
      await call('observe', groups);
      updates = await call('batcher', groups);
    }
    return updates;
  }
  const creditsOf = ([update]) => rounded(answersOf(update).map(({ columns }) => columns.advantage[0]));

  it('repeats the previous step first, scaled by the gain over the window', async () => {
    // The window has a mean of 0.3 and a spread of 0.1, so the gain is 3.
    const updates = await updatesAfter([0.9, 0.2, 0.4, 0.6]);
    expect(idsOf(updates)).toEqual([Array(4).fill(2), Array(8).fill(3)]);
    expect(creditsOf(updates)).toEqual([6, -2, -2, -2]);
    expect(updates[0][0].coefficient).toBe(0.5);
    expect(creditsOf(await updatesAfter([0.2, 0.4, 0.9]))).toEqual([10, -4, -4, -4]);
  });

  it('is idle until the window is full, and after a fall unless told to undo', async () => {
    expect(await updatesAfter([0.2, 0.9])).toHaveLength(1);
    expect(await updatesAfter([0.2, 0.4, 0])).toHaveLength(1);
    const undone = await updatesAfter([0.2, 0.4, 0], { undo: 0.5 });
    expect([creditsOf(undone), undone[0][0].coefficient]).toEqual([[-6, 2, 2, 2], 0.25]);
  });

  it('caps the ratio from above alone', async () => {
    const [[{ loss, trajectories }]] = await updatesAfter([0.2, 0.4, 0.6]);
    const input = { trajectory: trajectories[1], logprobs: [0.5, 1.5].map((ratio) => Math.log(ratio) - 1) };
    expect(rounded([loss(input).value, loss(input).weights])).toEqual([3.4, [-1, 0]]);
    expectWeightsToBeSlopes(loss, input);
  });
});

describe('rollout-replay', () => {
  it('adds earlier answers with their old logprobs, until they are too old', async () => {
    const { call } = stageWith([{ name: 'rollout-replay', ratio: 5, maxAge: 2 }]);
    const steps = [];
    for (const step of [1, 2, 3, 4]) {
      steps.push(...(await call('batcher', [group([credited(step, 1), credited('tied', 0)])], { step })));
    }
    expect(idsOf(steps).map((ids) => ids.slice(2).sort())).toEqual([[], [1], [1, 2], [2, 3]]);
    expect(answersOf(steps[1]).map(({ id, columns }) => [id, columns.old])).toEqual([
      [2, undefined],
      ['tied', undefined],
      [1, [-1, -1]],
    ]);
  });

  it("draws in proportion to the advantage's size", async () => {
    let large = 0;
    for (let step = 2; step < 1002; step++) {
      const { call } = stageWith(['rollout-replay']);
      await call('batcher', [group([credited('small', 1), credited('large', -3)])]);
      large += Number(idsOf(await call('batcher', pairs('a'), { step }))[0][2] === 'large');
    }
    expect(Math.abs(large - 750)).toBeLessThan(45);
  });

  it('shares the replayed answers among the updates', async () => {
    const { call } = stageWith([{ name: 'minibatches', updates: 2 }, 'rollout-replay']);
    await call('batcher', pairs('a', 'b'));
    const updates = idsOf(await call('batcher', pairs('c', 'd'), { step: 2 }));
    expect(updates.map((ids) => ids.map((id) => id < 'c'))).toEqual(Array(2).fill([false, false, true]));
  });
});

describe('rorecomp', () => {
  const lengths = [3, 1, 5, 2, 4];
  const groups = [
    group([
      ...lengths.map((length) => credited(`right ${length}`, 1, { length })),
      ...lengths.map((length) => credited(`wrong ${length}`, -1, { length, reward: 0 })),
    ]),
  ];

  it('holds back the longest correct and the shortest wrong answers until the buffer is full', async () => {
    const { call, states } = stageWith([{ name: 'rorecomp', buffer: 3, lastChance: 1 }]);
    expect(idsOf(await call('batcher', groups))).toEqual([
      ['right 3', 'right 1', 'right 2', 'right 4', 'wrong 3', 'wrong 5', 'wrong 2', 'wrong 4'],
    ]);
    const [, compensation] = await call('batcher', groups, { step: 2 });
    expect(idsOf([compensation])).toEqual([['right 5', 'wrong 1', 'right 5']]);
    expect(answersOf(compensation)[1].columns.old).toEqual([-1]);
    expect(states.rorecomp.waiting).toHaveLength(1);
  });

  it.each([
    [1, 1],
    [4, 0.8],
    [10, 0.2],
  ])('at step %d of 10, takes a share of %d of the compensation updates', async (step, share) => {
    const { call } = stageWith([{ name: 'rorecomp', buffer: 1 }]);
    const many = Array.from({ length: 1000 }, () => structuredClone(groups[0]));
    expect(Math.abs(((await call('batcher', many, { step })).length - 1) / 2000 - share)).toBeLessThan(0.03);
  });
});
