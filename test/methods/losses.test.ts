import { describe, expect, it } from 'vitest';
import { sum } from '../../core/statistics.ts';
import { answer, expectWeightsToBeSlopes, group, rounded, stageWith } from './support.ts';

const OLD = -3;

/** Tokens with these ratios to their old logprobs. One advantage stands for all. */
function inputOf(ratios, advantage, columns = {}) {
  const each = (value) => (Array.isArray(value) ? value : ratios.map(() => value));
  const all = { advantage: each(advantage), old: each(OLD), ...columns };
  const logprobs = ratios.map((ratio) => OLD + Math.log(ratio));
  return { trajectory: answer(1, { length: ratios.length, columns: all }), logprobs, entropies: each(1) };
}

const lossOf = (methods, settings) => (input) => stageWith(methods, settings).call('loss', input);

/** The worked value and weights, and that the weights are the slopes of `slopesOf`. */
function expectLoss(methods, input, value, weights, slopesOf) {
  const loss = lossOf(methods)(input);
  expect([rounded(loss.value), rounded(loss.weights)]).toEqual([value, weights]);
  expectWeightsToBeSlopes(lossOf(methods), input, slopesOf);
}

describe('clipping by token', () => {
  const input = inputOf([1.5, 1.25, 0.5, 0.5, 1.5, 5], [1, 1, 1, -1, -1, -1]);

  it.each([
    [[], 4.4, [0, 0, 0.5, 0, -1.5, -5]],
    [['clip-higher'], 4.27, [0, 1.25, 0.5, 0, -1.5, -5]],
    [['dual-clip'], 2.4, [0, 0, 0.5, 0, -1.5, 0]],
    [['clip-higher', 'dual-clip'], 2.27, [0, 1.25, 0.5, 0, -1.5, 0]],
    [['dapo', { name: 'dual-clip', cap: 10 }], 4.27, [0, 1.25, 0.5, 0, -1.5, -5]],
  ])('%j', (methods, value, weights) => expectLoss(methods, input, value, weights));

  it.each(['clip-higher', 'dual-clip', 'gspo', 'cispo', 'acpo', 'cppo'])(
    '%s clips nothing in a first update',
    (name) => {
      expect(lossOf([name])(inputOf([9, 0.1], [2, -1], { old: undefined })).weights).toEqual([2, -1]);
    },
  );
});

it('gspo keeps or clips an answer whole', () => {
  expectLoss(['gspo'], inputOf([4, 1.0002 ** 2 / 4], 1), -2.0004, [1.0002, 1.0002]);
  expectLoss(['gspo'], inputOf([4, 1], 1), -2.0008, [0, 0]);
  expectLoss(['gspo'], inputOf([4, 1], -1), 4, [-2, -2]);
  expectLoss(['gspo'], inputOf([0.25, 1], -1), 1.9994, [0, 0]);
});

it('cispo bounds the weight, which it holds constant, and keeps the gradient', () => {
  const weights = [5, 2, -0.5];
  const held = ({ logprobs }) => -sum(logprobs.map((logprob, i) => weights[i] * logprob));
  // 5 x 0.92056 + 2 x 2.30685 - 0.5 x 5.30259
  expectLoss([{ name: 'cispo', floor: 0.5 }], inputOf([8, 2, 0.1], [1, 1, -1]), 6.5652, weights, held);
});

describe('kl', () => {
  const reference = [2, 0.5, 100].map((ratio) => OLD + Math.log(ratio));
  const kl = (estimator) => ({ name: 'kl', coefficient: 0.1, estimator });

  it('adds k2, or k3 up to its cap, to the policy loss', () => {
    const input = inputOf([1, 1, 1], [1, 0, 0], { reference });
    expectLoss([kl('k2')], input, 0.1084, [1.0693, -0.0693, 0.4605]);
    expectLoss([kl('k3')], input, 0.05, [1.1, -0.05, 0]);
    expectLoss([kl('k1')], input, -1, [1, 0, 0]);
  });

  it('adds to cross-entropy too', () => {
    const { weights } = lossOf([kl('k3')], { kind: 'distill' })(inputOf([1, 1, 1], 0, { reference }));
    expect(rounded(weights)).toEqual([1.1, 0.95, 1]);
  });

  it('takes k1 off the reward', async () => {
    const score = async (answers, { model } = {}) =>
      answers.map(({ drift }) => ({ logprobs: model === 'reference' ? [-3, -3] : [-3 + drift, -3 + drift] }));
    const groups = [group([answer(1, { drift: 1 }), answer(1, { drift: -0.5 })])];
    const [{ trajectories }] = await stageWith(['rloo', kl('k1')]).call('advantage', groups, { score });
    expect(rounded(trajectories.map(({ columns }) => columns.advantage[0]))).toEqual([-0.3, 0.3]);
  });
});

describe('truncated-is', () => {
  const sampler = [0.5, 3].map((ratio) => OLD - Math.log(ratio));
  const input = inputOf([1.1, 1], 1, { sampler, reference: [OLD + Math.log(2.2), OLD] });

  it.each([
    [{}, -2.55, [0.55, 2]],
    [{ mask: true }, -0.55, [0.55, 0]],
    [{ level: 'sequence' }, -3.15, [1.65, 1.5]],
  ])('%j', (options, value, weights) => expectLoss([{ name: 'truncated-is', ...options }], input, value, weights));

  it('leaves the KL term unweighed, in either order', () => {
    const methods = ['truncated-is', { name: 'kl', coefficient: 1 }];
    for (const order of [methods, methods.toReversed()]) expectLoss(order, input, -2.2431, [1.55, 2]);
  });

  it('takes the current logprobs for the old ones in a first update', () => {
    const first = inputOf([1, 1], 1, { sampler, old: undefined });
    expect(rounded(lossOf(['truncated-is'])(first).weights)).toEqual([0.5, 2]);
  });
});

/** The inputs as the `prepare` hook leaves them, if the model scores them as they say. */
async function prepared(methods, inputs) {
  const update = [{ trajectories: inputs.map(({ trajectory }) => trajectory), coefficient: 1 }];
  const score = async (answers) => answers.map((_, i) => inputs[i]);
  const [{ trajectories }] = await stageWith(methods).call('prepare', update, { score });
  return inputs.map((input, i) => ({ ...input, trajectory: trajectories[i] }));
}

it("acpo widens the clip of a bin whose ratios vary across the update's answers", async () => {
  const at = (chances, ratios) => ({
    ...inputOf(ratios, 1, { old: chances.map((chance, i) => Math.log(chance / ratios[i])) }),
    logprobs: chances.map(Math.log),
  });
  const [first, second] = await prepared(['acpo'], [at([0.1, 0.9], [1.4, 1.4]), at([0.15], [1.2])]);
  // The lowest bin's ratios have a spread of 0.1, so its clip is 0.5. The highest has none, and keeps 0.2003.
  expectLoss(['acpo'], first, -2.6003, [1.4, 0]);
  expect(rounded(second.trajectory.columns.clip)).toEqual([0.5]);
});

describe('cppo', () => {
  const movedTo = (chances, advantage) => ({
    ...inputOf(chances, advantage, { sampler: chances.map(() => Math.log(0.5)) }),
    logprobs: chances.map(Math.log),
  });

  it.each([
    ['drops a move that comes first', [0.66, 0.51], 1, -1.02, [0, 1.02]],
    ['keeps the same move where it comes last', [0.51, 0.66], 1, -2.34, [1.02, 1.32]],
    ['tightens as the prefix drifts', [0.62, 0.6, 0.55], 1, -1.24, [1.24, 0, 0]],
    ['frees up to twice the budget', [0.6, 0.6], 1, -2.4, [1.2, 1.2]],
    ['keeps whatever pulls back to the sampler', [0.9, 0.1], -1, 1.8, [-1.8, 0]],
  ])('%s', (_, chances, advantage, value, weights) =>
    expectLoss(['cppo'], movedTo(chances, advantage), value, weights),
  );
});

describe('simko', () => {
  const simko = { name: 'simko', smoothing: 0.3 };
  // The sampled tokens are 11, 12 and 13, and only the last is unsure.
  const scored = (advantage, likeliest) => ({
    ...inputOf([1, 1, 1.1], advantage, { reference: [OLD, OLD, OLD + Math.log(2.2)] }),
    entropies: [0.1, 0.2, 2],
    top: [[11, 1, 2], [12, 1, 2], likeliest].map((tokens) => ({ tokens })),
  });

  it('spreads a reward over the top candidates', async () => {
    const [first] = await prepared([simko], [scored(1, [7, 13, 8])]);
    expect(first.trajectory.alternatives).toEqual([[], [], [7, 13, 8]]);
    const smoothed = ({ logprobs: [a, b, c], alternatives }) => -a - b - 1.1 * (0.7 * c + 0.1 * sum(alternatives[2]));
    const input = { ...first, alternatives: [[], [], [-1, -2, -3]] };
    expectLoss([simko], input, -3.1, [1, 1, 0.77], smoothed);

    const { weights, alternativeWeights } = lossOf([simko, { name: 'kl', coefficient: 1 }])(input);
    expect(rounded([weights[2], alternativeWeights[2]])).toEqual([1.77, [0.11, 0.11, 0.11]]);
  });

  it('penalises an unsure token more only if it was the favourite', async () => {
    const [favourite, other] = await prepared([simko], [scored(-1, [13, 7, 8]), scored(-1, [7, 13, 8])]);
    expectLoss([simko], favourite, 3.21, [-1, -1, -1.21]);
    expectLoss([simko], other, 3.1, [-1, -1, -1.1]);
  });
});

it.each([
  ['token-mean', 3.5],
  ['sequence-mean', 5],
  ['sequence-sum', 7],
  ['constant-mean', 0.7],
])('%s aggregates token losses of [8] and [2, 2, 2]', async (name, expected) => {
  // The first answer's weight doubles its loss, and the last has no trained token.
  const sums = [4, 6, 0];
  const trajectories = [answer(1, { length: 1, weight: 2 }), answer(1, { length: 3 }), answer(1, { length: 0 })];
  const { call } = stageWith([name]);
  const term = await call('aggregate', { trajectories, coefficient: 1 });
  expect(sum(term.trajectories.map(({ weight = 1 }, i) => weight * sums[i])) / term.denominator).toBeCloseTo(expected);
  expect((await call('aggregate', { trajectories: [], coefficient: 1 })).denominator).toBeGreaterThan(0);
});
