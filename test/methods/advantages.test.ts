import { describe, expect, it } from 'vitest';
import { answer, group, rounded, stageWith, task } from './support.ts';

const columnsOf = (groups) =>
  groups.map(({ trajectories }) => trajectories.map(({ columns }) => rounded(columns.advantage)));
const firstsOf = (groups) => columnsOf(groups).map((answers) => answers.map(([first]) => first));
const advantages = async (method, rewards, settings) =>
  firstsOf(await stageWith([method], settings).call('advantage', [group(rewards)]))[0];
const ofLength = (reward, length) => answer(reward, { length });

describe.each([
  ['grpo', [1.5, -0.5, -0.5, -0.5]],
  ['dr-grpo', [0.75, -0.25, -0.25, -0.25]],
  ['rloo', [1, -0.3333, -0.3333, -0.3333]],
])('%s', (name, expected) => {
  it('credits one success in four, and leaves a failed check out of the baseline', async () => {
    expect(await advantages(name, [1, 0, 0, 0, undefined])).toEqual([...expected, 0]);
  });

  it('gives exactly nothing to a tie whose mean rounds, or to a lone answer', async () => {
    const groups = await stageWith([name]).call('advantage', [group([0.1, 0.1, 0.1]), group([1]), group([])]);
    const all = groups.flatMap(({ trajectories }) => trajectories.flatMap(({ columns }) => columns.advantage));
    expect(all).toEqual(Array(8).fill(0));
  });
});

describe('reinforce++', () => {
  const run = async (options, groups) =>
    columnsOf(await stageWith([{ name: 'reinforce++', ...options }]).call('advantage', groups));

  it('standardises over the tokens of all groups', async () => {
    const groups = [group([ofLength(1, 1)]), group([ofLength(0, 3), ofLength(undefined, 1)])];
    expect(await run({}, groups)).toEqual([[[1.5]], [[-0.5, -0.5, -0.5], [0]]]);
  });

  it("with a baseline, leaves a zero-variance group the batch's offset", async () => {
    const groups = [group([ofLength(1, 1), ofLength(0, 3)]), group([ofLength(1, 1), ofLength(1, 1)])];
    expect((await run({ baseline: true }, groups)).flat(2)).toEqual([1.633, -0.8165, -0.8165, -0.8165, 0.4082, 0.4082]);
  });

  it('discounts from the last token', async () => {
    expect(await run({ discount: 0.5 }, [group([ofLength(1, 2), ofLength(0, 1)])])).toEqual([[[0, 1], [-1]]]);
  });
});

describe('pass-k', () => {
  it('matches the closed form, with k half of the samples', async () => {
    const expected = [0.5222, 0.5222, ...Array(6).fill(-0.1741)];
    expect(await advantages('pass-k', [1, 1, 0, 0, 0, 0, 0, 0], { samples: 8 })).toEqual(expected);
  });

  it('is GRPO with the population spread at k = 1', async () => {
    expect(await advantages({ name: 'pass-k', k: 1 }, [1, 0, 0, 0])).toEqual([1.732, -0.5773, -0.5773, -0.5773]);
  });

  it('scores a set by its highest reward', async () => {
    // The three pairs score 0.5, 1 and 1, with a spread of 0.2357.
    expect(await advantages('pass-k', [0, 0.5, 1])).toEqual(rounded([-1, -1, 2].map((n) => n / 12 / 0.2357)));
  });

  it.each([[[1, 1, 1, 0]], [[0, 0, 0, 0]], [[1, 0, undefined, undefined]]])('gives %j nothing', async (rewards) => {
    expect(await advantages('pass-k', rewards)).toEqual([0, 0, 0, 0]);
  });
});

describe('nsr', () => {
  async function trained(options, rewards) {
    const { call } = stageWith([{ name: 'nsr', ...options }]);
    return (await call('batcher', await call('advantage', [group(rewards)]))).flatMap(firstsOf);
  }

  it('has fixed advantages, in zero-variance groups too', async () => {
    expect(await trained({}, [1, 0, undefined])).toEqual([[0.1, -1]]);
    expect(await trained({}, [0, 0])).toEqual([[-1, -1]]);
  });

  it('takes the side with no weight out of the batch, and skips an empty update', async () => {
    expect(await trained({ positive: 0 }, [1, 0, 1])).toEqual([[-1]]);
    expect(await trained({ positive: 1, negative: 0 }, [1, 0, 0])).toEqual([[1]]);
    expect(await trained({ positive: 0 }, [1, 1])).toEqual([]);
  });
});

describe('noise-correction', () => {
  it('gives the forward and the backward coefficients', async () => {
    expect(await advantages('noise-correction', [1, 0])).toEqual([0.2, -0.8]);
    expect(await advantages({ name: 'noise-correction', correction: 'backward' }, [1, 0])).toEqual([1.2857, -0.1429]);
  });

  it('backward, has the true reward as its expectation', async () => {
    const rates = { falsePositives: 0.3, falseNegatives: 0.2 };
    const [accepted, rejected] = await advantages(
      { name: 'noise-correction', correction: 'backward', ...rates },
      [1, 0],
    );
    expect(rounded([0.8 * accepted + 0.2 * rejected, 0.3 * accepted + 0.7 * rejected])).toEqual([1, 0]);
  });
});

it('rl-zvp shapes zero-variance groups by entropy, and leaves the others to the advantage beside it', async () => {
  const unsure = (reward, entropy = [0.5, 2]) => answer(reward, { columns: { entropy } });
  const groups = [
    group([unsure(1), unsure(undefined)]),
    group([unsure(0), unsure(0, [1, 1])]),
    group([unsure(1), unsure(0)]),
  ];
  const credited = columnsOf(await stageWith(['rloo', 'rl-zvp']).call('advantage', groups));
  expect(credited.map((answers) => answers.flat())).toEqual([
    [0.05, 0.2, 0, 0],
    [-0.15, 0, 0, 0],
    [1, 1, -1, -1],
  ]);
});

describe('bv-blend', () => {
  const at = (cluster, rewards) => group(rewards, 'a', { task: task('a', { row: { cluster } }) });

  it("begins as GRPO, then blends in the history of a group's own cluster", async () => {
    const { call, states } = stageWith(['bv-blend']);
    expect(firstsOf(await call('advantage', [at(1, [1, 0, 1, 0])]))).toEqual([[0.866, -0.866, 0.866, -0.866]]);
    expect(firstsOf(await call('advantage', [at(1, [0, 0, 0, 0]), at(1, [1, 0, 0, 0]), at(2, [0, 0])]))).toEqual([
      [-0.4346, -0.4346, -0.4346, -0.4346],
      [1.4056, -0.5944, -0.5944, -0.5944],
      [0, 0],
    ]);
    expect(Object.values(states['bv-blend']).map((moments) => rounded(Object.values(moments)))).toEqual([
      [0.1625, 0.1625, 8],
      [0, 0.25, 8],
    ]);
  });

  it('bounds the advantage once a cluster has no spread', async () => {
    const { call } = stageWith(['bv-blend']);
    for (let step = 0; step < 12; step++) await call('advantage', [at(1, [0, 0])]);
    expect(firstsOf(await call('advantage', [at(1, [1, 1])]))).toEqual([[5, 5]]);
  });
});

it('ace scales a penalty by how much likelier the wrong answer has become', async () => {
  const score = async (answers, { model } = {}) =>
    answers.map(({ shift }) => ({ logprobs: model === 'reference' ? [-2, -3] : [-2 + shift, -3 + shift] }));
  const answers = [answer(1, { shift: 1 }), answer(0, { shift: 1 }), answer(0, { shift: -1 })];
  // softplus(1) = 1.31326 and softplus(-1) = 0.31326.
  const credited = await stageWith(['dr-grpo', 'ace']).call('advantage', [group(answers)], { score });
  expect(firstsOf(credited)).toEqual([[0.6667, -0.7711, -0.4378]]);
});
