import { describe, expect, it } from 'vitest';
import { chooseMethods } from '../../methods/registry.ts';
import { forgetOldest, passRates, remember } from '../../methods/selection/memory.ts';
import { idsOf, problem, refusalOf, scriptedModel } from './scripted-model.ts';
import { answer, group, rounded, stageWith, task } from './support.ts';

const tasks = [...'abcdefghwxyz'].map((id) => task(id));
const data = { tasks, draw: (_, count) => tasks.slice(-count) };
const solved = (id, correct, of = 4, rest = {}) =>
  group(
    Array.from({ length: of }, (_, i) => Number(i < correct)),
    id,
    rest,
  );
const choose = (...methods) => chooseMethods({ kind: 'rl', methods }, []);

it('forgets the prompts that were written longest ago, also after a trip through JSON', () => {
  const written = {};
  for (const id of [3, 1, 2, 3]) remember(written, `/${id}`, id);
  const memory = JSON.parse(JSON.stringify(written));
  forgetOldest(memory, 2);
  expect(Object.values(memory)).toEqual([2, 3]);
});

it('takes pass rates from discarded groups, and not from hinted, greedy or ungraded ones', () => {
  const groups = [
    group([1, 0, undefined], 'a', { discarded: 'surplus' }),
    solved('b', 4, 4, { notes: { hinted: 1 } }),
    solved('c', 1, 1, { notes: { greedy: 1 } }),
    group([undefined], 'd'),
  ];
  expect(passRates(groups)).toMatchObject([{ key: '/a', rate: 0.5 }]);
});

describe('rlve', () => {
  const upTo = (highest) => ({
    name: 'sums',
    generate: (level, index) => (level <= highest ? task(index) : undefined),
  });
  const levelsOf = (chosen, environment = 0) =>
    [
      ...new Set(chosen.filter(({ notes }) => notes.environment === environment).map(({ notes }) => notes.level)),
    ].sort();
  const at = (level, correct) => solved('a', correct, 4, { notes: { environment: 0, level } });

  it('judges the top level alone, once it has enough answers, and then counts afresh', async () => {
    const { call, states } = stageWith([{ name: 'rlve', start: 1, prompts: 3 }]);
    await call('observe', [at(1, 4), at(1, 4), at(0, 4)]);
    expect(states.rlve[0]).toEqual({ top: 1, correct: 8, total: 8 });
    await call('observe', [at(1, 2)]); // 10 of 12 is under 0.9
    expect(states.rlve[0]).toEqual({ top: 1, correct: 0, total: 0 });
    await call('observe', [at(1, 4), at(1, 4), at(1, 3), at(0, 0)]); // 11 of 12
    expect(states.rlve[0]).toEqual({ top: 2, correct: 0, total: 0 });
  });

  it("draws from a window under each environment's top, which stops at its highest level", async () => {
    const { call } = stageWith([{ name: 'rlve', start: 5 }]);
    const chosen = await call('selector', 200, { environments: [upTo(9), upTo(4)] });
    expect([levelsOf(chosen, 0), levelsOf(chosen, 1)]).toEqual([
      [2, 3, 4, 5],
      [1, 2, 3, 4],
    ]);
    expect(new Set(chosen.map(({ id }) => id)).size).toBe(200);
    await expect(call('selector', 1, { environments: [upTo(-1)] })).rejects.toThrow(/maxLength/);
  });
});

describe('prompt-replay', () => {
  it('takes the rates nearest a half, the lower first, after the cooldown and in the first round', async () => {
    const { call } = stageWith(['prompt-replay']);
    await call('observe', [
      solved('a', 6, 10),
      solved('b', 4, 10),
      solved('c', 5, 10),
      solved('d', 8, 10),
      solved('e', 2, 10),
    ]);
    expect(idsOf(await call('selector', 4, { ...data, step: 5 }))).toBe('wxyz');
    expect(idsOf(await call('selector', 4, { ...data, step: 6 }))).toBe('cbwx');
    expect(idsOf(await call('selector', 8, { ...data, step: 6 }))).toBe('cbaefghw');
    expect((await call('selector', 4, { ...data, step: 6, round: 1 })).some(({ notes }) => notes)).toBe(false);
  });

  it('stops at maxReplays, and never repeats a prompt in a batch', async () => {
    const { call } = stageWith([{ name: 'prompt-replay', cooldown: 1, maxReplays: 1 }]);
    await call('observe', [solved('x', 2)]);
    const batch = await call('selector', 4, { ...data, step: 2 });
    expect(idsOf(batch)).toBe('xwyz');
    await call('observe', [solved('x', 2, 4, { notes: batch[0].notes })], { step: 2 });
    expect(idsOf(await call('selector', 4, { ...data, step: 9 }))).toBe('wxyz');
  });
});

it('hard-focus surveys, then keeps ever fewer of the hardest, with a cap on the unsolved', async () => {
  const { call } = stageWith([{ name: 'hard-focus', survey: 0.2, sizes: [4, 2] }]);
  const focus = async (step) => [...idsOf(await call('selector', 4, { ...data, step }))].sort().join('');
  await call('observe', [solved('a', 0), solved('b', 0), solved('c', 3), solved('d', 4)], { step: 1 });
  expect(await focus(2)).toBe('wxyz');
  await call('observe', [solved('e', 1), solved('f', 2), solved('g', 3)], { step: 2 });
  expect(await focus(3)).toBe('acef');
  expect((await call('selector', 1, { ...data, step: 3 }))[0].sampling).toEqual({ samples: 32 });
  await call('observe', [solved('e', 4), solved('h', 1)], { step: 5 });
  expect(await focus(6)).toBe('acef');
  await call('observe', [], { step: 6 });
  expect(await focus(7)).toBe('cf');
});

describe('bbg', () => {
  async function advantages({ call }, groups) {
    await call('observe', groups);
    return (await call('advantage', groups)).map(({ trajectories }) =>
      rounded(trajectories.map(({ columns }) => columns.advantage[0])),
    );
  }

  // With k = 3, the mean of (1 - p)^2 under Beta(a, b) is b(b + 1) / ((a + b)(a + b + 1)): 30, 20, 12 and 2 over 42.
  it("scales each prompt by pass@k's slope, and gates the saturated", async () => {
    const stage = stageWith([
      { name: 'bbg', k: 3, gate: 0.1, decay: 0.5 },
      { name: 'nsr', positive: 1 },
    ]);
    expect(await advantages(stage, [solved('a', 0), solved('b', 1), solved('c', 2), solved('d', 4)])).toEqual([
      [-1, -1, -1, -1],
      [0.6667, -0.6667, -0.6667, -0.6667],
      [0.4, 0.4, -0.4, -0.4],
      [0, 0, 0, 0],
    ]);
    // Half of d's four successes remain: Beta(3, 5) against Beta(1, 7) is 30 / 56.
    expect(await advantages(stage, [solved('d', 0)])).toEqual([Array(4).fill(-0.5357)]);
  });

  it('by default weighs 0 to 3 successes of 8 as 0.671 : 0.233 : 0.074 : 0.021, and gates the rest', async () => {
    const found = await advantages(
      stageWith(['bbg']),
      [0, 1, 2, 3, 4].map((count) => solved(`p${count}`, count, 8)),
    );
    expect(
      rounded(
        found.map((each) => -0.671 * each.at(-1)),
        3,
      ),
    ).toEqual([0.671, 0.233, 0.074, 0.021, 0]);
  });
});

it('low-likelihood samples only the prompts whose greedy answer is wrong, and journals the greedy ones', async () => {
  const model = scriptedModel(({ id, temperature }) => (id === 'a' || temperature !== 0 ? 'Y' : 'N'));
  const { call, metrics } = stageWith(['low-likelihood']);
  const groups = await call('rollout', [problem('a'), problem('b')], model);
  expect(groups.map(({ task, trajectories, discarded }) => [task.id, trajectories.length, discarded])).toEqual([
    ['b', 4, undefined],
    ['a', 1, 'greedy test'],
    ['b', 1, 'greedy test'],
  ]);
  expect(metrics.greedyCorrect).toBe(0.5);
});

it('mastery-review brings back the longest unseen, and drops one that fails', async () => {
  const { call, metrics } = stageWith([{ name: 'mastery-review', every: 2, share: 0.5 }]);
  await call('observe', [solved('a', 4), solved('d', 3), solved('b', 4), solved('c', 4)]);
  expect(idsOf(await call('selector', 4, { ...data, step: 3 }))).toBe('wxyz');
  const batch = await call('selector', 4, { ...data, step: 4 });
  expect(idsOf(batch)).toBe('abwx');
  await call('observe', [solved('a', 4, 4, { notes: batch[0].notes }), solved('b', 2, 4, { notes: batch[1].notes })]);
  expect(metrics.forgotten).toBe(0.5);
  expect(idsOf(await call('selector', 4, { ...data, step: 6 }))).toBe('cawx');
});

it('pos-neg-pairing pairs a rare success with a rare failure, whose advantages are the large ones', async () => {
  const { call } = stageWith(['pos-neg-pairing']);
  await call('observe', [solved('a', 1, 8), solved('b', 0, 8), solved('c', 4, 8), solved('d', 8, 8)]);
  expect(idsOf(await call('selector', 4, data))).toBe('wxyz');
  await call('observe', [solved('e', 7, 8)]);
  expect(idsOf(await call('selector', 4, data))).toBe('aewx');
  const [hard, easy] = await call('advantage', [solved('a', 1, 8), solved('e', 7, 8)]);
  // (7 / 8) / sqrt(1 / 8)
  expect(rounded([hard.trajectories[0], easy.trajectories[7]].map(({ columns }) => columns.advantage[0]))).toEqual([
    2.4749, -2.4749,
  ]);
});

it('vi-curl keeps the groups of lowest entropy: a fifth, then three fifths, then all', async () => {
  const entropies = { a: 0.9, b: 0.1, c: 0.5, d: 0.7, e: 0.3 };
  const groups = Object.entries(entropies).map(([id, entropy]) =>
    group([answer(1, { columns: { entropy: [entropy, entropy] } })], id),
  );
  const model = { sample: async () => groups, verify: async (given) => given, steps: 11 };
  const { call } = stageWith(['vi-curl']);
  const kept = async (step) =>
    idsOf((await call('rollout', [], { ...model, step })).filter(({ discarded }) => !discarded));
  expect([await kept(1), await kept(6), await kept(11)]).toEqual(['b', 'bce', 'abcde']);
});

it.each([
  [['prompt-replay', 'rlve'], /no prompt comes back/],
  [['mastery-review', 'rlve'], /no prompt comes back/],
  [['pos-neg-pairing', 'rlve'], /no prompt comes back/],
  [['hard-focus', 'rlve'], /both replace the selector/],
  [['bbg', 'dynamic-sampling'], /discards the groups/],
])('refuses %j', (methods, reason) => expect(() => choose(...methods)).toThrow(reason));

it.each([
  ['prompt-replay', { minRate: 0.8 }, {}, /above maxRate/],
  ['prompt-replay', {}, { prompts: 1 }, /less than one/],
  ['hard-focus', { sizes: [2, 3] }, {}, /cannot grow/],
  ['pos-neg-pairing', { pairs: 5 }, {}, /10 places/],
  ['pos-neg-pairing', {}, { samples: 3 }, /samples to 4/],
])('refuses %s with %j and %j', (name, options, settings, reason) => {
  expect(refusalOf(choose({ name, ...options })[0], settings)).toMatch(reason);
  expect(refusalOf(choose(name)[0])).toBeUndefined();
});
