import { describe, expect, it } from 'vitest';
import { similarity } from '../../methods/distillation/similarity.ts';
import { answer, expectWeightsToBeSlopes, group, rounded, stageWith, task } from './support.ts';

const { log, exp } = Math;
const columnsOf = (groups, name) => groups.flatMap((each) => each.trajectories.map(({ columns }) => columns[name]));
const dot = (a, b) => a.reduce((total, value, i) => total + value * b[i], 0);

/** One token for each character, and 0 to end the turn. */
const encode = (text) => [...text].map((character) => character.charCodeAt(0));
const decode = (tokens) => String.fromCharCode(...tokens);
const chat = () => ({
  stopTokens: [0],
  decode,
  promptTokens: () => [1],
  responseTokens: (_prompt, text) => [...encode(text), 0],
  responseText: (_prompt, tokens) => decode(tokens.filter(Boolean)),
});

describe('on-policy-distill', () => {
  const sampled = (reward) => answer(reward, { length: 3, columns: { sampler: [-1, -2, -0.5] } });
  const score = async (all, { model }) => all.map(() => ({ logprobs: { teacher: [-0.5, -3, -0.25] }[model] }));
  async function advantages(options, settings) {
    const { call, metrics } = stageWith([{ name: 'on-policy-distill', ...options }], settings);
    const credited = await call('advantage', [group([sampled(1), sampled(0)])], { score });
    expect(metrics.teacherKl).toBeCloseTo(0.25 / 3);
    return rounded(columnsOf(credited, 'advantage'));
  }

  it('gives each token the gap in logprobs, whatever the verdict, in a distill stage', async () => {
    const gaps = [0.5, -1, 0.25];
    expect(await advantages({}, { declared: 'distill' })).toEqual([gaps, gaps]);
  });

  it('scales and discounts', async () => {
    const [first] = await advantages({ coefficient: 2, discount: 0.5, rewardWeight: 0 });
    expect(first).toEqual([0.125, -1.75, 0.5]);
  });

  it("adds the group's advantage in an rl stage", async () => {
    expect(await advantages({})).toEqual([
      [1.2071, -0.2929, 0.9571],
      [-0.2071, -1.7071, -0.4571],
    ]);
  });
});

describe('rg-opd', () => {
  const sampled = (reward) => answer(reward, { length: 3, columns: { sampler: [-1, -1, -1] } });
  const top = [7, 8, 9].map((token) => ({ tokens: [token], logprobs: [-token] }));
  const score = async (all) => all.map(() => ({ logprobs: [-0.5, -2, -0.9], top }));
  async function gated(options) {
    const groups = [group([sampled(1), sampled(0)]), group([sampled(1), sampled(1)])];
    const credited = await stageWith([{ name: 'rg-opd', ...options }]).call('advantage', groups, { score });
    return credited.flatMap((each) => each.trajectories);
  }
  const all = [1, 2, 3];

  it.each([
    [{}, [[1, 3], [2], [], []]],
    [{ margin: 0.2 }, [[1], [2], [], []]],
    [{ gate: 'response' }, [[], all, all, all]],
    [{ gate: 'off' }, [all, all, all, all]],
  ])('with %j trains the positions %j', async (options, positions) => {
    expect((await gated(options)).map((trajectory) => trajectory.positions)).toEqual(positions);
  });

  it("keeps the teacher's tokens in line with the positions", async () => {
    const [first] = await gated({});
    expect(first).toMatchObject({ alternatives: [[7], [9]], alternativeColumns: { teacher: [[-7], [-9]] } });
  });

  it('is the reverse KL over the top tokens and the rest', () => {
    const loss = (input) => stageWith(['rg-opd']).call('loss', input);
    const trajectory = answer(1, { length: 1, alternativeColumns: { teacher: [[log(0.6), log(0.3)]] } });
    const input = { trajectory, logprobs: [-1], alternatives: [[log(0.5), log(0.2)]] };
    expect(loss(input).value).toBeCloseTo(0.15733, 5);
    expectWeightsToBeSlopes(loss, input);
    const whole = loss({ ...input, alternatives: [[log(0.5), log(0.5)]] });
    expect([whole.value, ...whole.alternativeWeights[0]].every(Number.isFinite)).toBe(true);
  });
});

describe('direct-opd', () => {
  const scores = {
    policy: { top: [{ tokens: [5, 6], logprobs: [log(0.6), log(0.2)] }] },
    reference: { logprobs: [log(0.3)] },
    teacher: { alternatives: [[log(0.5), log(0.1)]] },
    teacherBase: { alternatives: [[log(0.25), log(0.2)]] },
  };
  const scoring = (given) => ({ score: async (all, { model = 'policy' }) => all.map(() => given[model]) });
  const groups = [group([answer(0, { length: 1 })])];

  it("weighs the teacher's shift by the student's probabilities, and holds the student near its start", async () => {
    const { call } = stageWith(['direct-opd']);
    const [trajectory] = (await call('advantage', groups, scoring(scores)))[0].trajectories;
    expect(trajectory.alternatives).toEqual([[5, 6]]);
    const input = { trajectory, logprobs: [log(0.6)], alternatives: [[log(0.6), log(0.2)]] };
    const { value, weights, alternativeWeights } = call('loss', input);
    expect(rounded([value, weights, alternativeWeights])).toEqual([0.1363, [-1.25], [[0.5199, -0.1733]]]);
    expectWeightsToBeSlopes((given) => call('loss', given), input);
    expectWeightsToBeSlopes((given) => call('loss', given), { ...input, alternatives: [[log(0.9), log(0.19)]] });
  });

  it("moves the KL weight with the shift's sign, within its bounds", async () => {
    const { call, states } = stageWith([{ name: 'direct-opd', minKl: 2.46 }]);
    const reversed = { ...scores, teacher: scores.teacherBase, teacherBase: scores.teacher };
    const seen = [];
    for (const given of [scores, reversed, reversed, scores]) {
      await call('advantage', groups, scoring(given));
      await call('control', {});
      seen.push(states['direct-opd'].klWeight);
    }
    expect(rounded(seen)).toEqual([2.5, 2.475, 2.46, 2.4846]);
  });
});

it.each([
  [{}, [0.9084, 0.9133, 1.0993, 1]],
  [{ level: 'block', blockSize: 3 }, [1.0993, 1.0993, 1.0993, 1]],
  [{ level: 'sequence' }, [1.682, 1.682, 1.682, 1.682]],
  [{ minWeight: 0.91, maxWeight: 1.05 }, [0.91, 0.9133, 1.05, 1]],
])('pear with %j weighs the tokens by %j', (options, expected) => {
  const { call } = stageWith([{ name: 'pear', discount: 0.9, ...options }], { kind: 'distill' });
  const trajectory = answer(1, { length: 4, columns: { teacher: [-1.5, -0.6, -1, -0.3] } });
  const input = { trajectory, logprobs: [-1, -0.5, -2, -0.1] };
  const { value, weights } = call('loss', input);
  expect(rounded(weights)).toEqual(expected);
  expect(value).toBeCloseTo(-dot(expected, input.logprobs), 3);
  expectWeightsToBeSlopes(
    (given) => call('loss', given),
    input,
    ({ logprobs }) => -dot(weights, logprobs),
  );
});

it.each([
  [{}, ['a right', 'a also', 'b right']],
  [{ perProblem: 1 }, ['a right', 'b right']],
  [{ threshold: 0.5 }, ['a right', 'a half', 'a also', 'b right']],
  [{ threshold: 0 }, ['a wrong', 'a right', 'a half', 'a also', 'b right']],
])('rejection-filter with %j keeps %j', async (options, kept) => {
  const verdicts = { right: ['correct', 1], also: ['correct', 1], half: ['wrong', 0.5], wrong: ['wrong', 0] };
  const verify = async (tasks) =>
    tasks.map(({ traces }) => verdicts[traces[0]] ?? ['error', 0]).map(([verdict, reward]) => ({ verdict, reward }));
  const given = ['a wrong', 'a right', 'a right', 'a half', 'a also', 'b broken', 'b right'].map((row) =>
    row.split(' '),
  );
  const { call } = stageWith([{ name: 'rejection-filter', ...options }], { kind: 'distill' });
  const chosen = await call(
    'traces',
    given.map(([id, trace]) => task(id, { traces: [trace] })),
    { verify },
  );
  expect(chosen.map(({ id, traces }) => `${id} ${traces}`)).toEqual(kept);
});

describe('srl', () => {
  // The ratios are those of Python's difflib.
  it.each([
    ['x = 12 + 7', 'x = 19', 0.625],
    ['tide', 'diet', 0.25],
    ['diet', 'tide', 0.5],
    ['so 3*4=12', '3*4 is 12, so', 0.4545],
  ])('finds %j and %j alike by %d', (one, other, ratio) => {
    expect(rounded(similarity(one, other))).toBe(ratio);
  });

  async function rolledOut(traces, written, { pick = (items) => items.at(-1), maxTokens = 30 } = {}) {
    const sample = async (tasks) =>
      tasks.map(({ sampling: { prefix, samples = written.length }, ...unsampled }) => ({
        task: unsampled,
        trajectories: written.slice(0, samples).map((text) => ({
          ...answer(0),
          tokens: [1, ...prefix, ...encode(text)],
          positions: encode(text).map((_, i) => 1 + prefix.length + i),
          columns: { sampler: encode(text).map(() => -1) },
        })),
      }));
    const context = { chat, sample, random: () => ({ pick }) };
    return (await stageWith(['srl'], { maxTokens }).call('rollout', [task('a', { traces })], context))[0];
  }

  it('gives the earlier steps, and scores and trains the next one alone', async () => {
    const written = ['x = 19\0', 'x = 12 + 7\nmore', 'x = 1', '\0'];
    const { trajectories, discarded } = await rolledOut(['so\n\nx = 19'], written);
    expect(trajectories.map(({ verdict }) => [verdict.verdict, verdict.reward])).toEqual([
      ['correct', 1],
      ['wrong', 0.625],
      ['wrong', -1],
      ['wrong', -1],
    ]);
    const { text, positions, columns } = trajectories[1];
    expect([text, positions[0], positions.length, columns.sampler.length]).toEqual(['so\nx = 12 + 7\n', 4, 11, 11]);
    expect(discarded).toBeUndefined();
  });

  it('asks only for steps that fit, and discards zero-variance groups and tasks with no trace', async () => {
    const tied = await rolledOut(['so\nx = 19'], ['so\n', 'so\n'], { maxTokens: 5 });
    expect([tied.discarded, tied.trajectories[0].verdict.reward]).toEqual(['tied', 1]);
    expect(await rolledOut([], ['so\n'])).toMatchObject({
      trajectories: [],
      discarded: expect.stringMatching(/no step/),
    });
  });
});

describe('fest', () => {
  const options = { name: 'fest', betaCorrect: 0.1, betaWrong: 0.5, betaUnsolved: 1, coefficient: 3 };
  const logprobs = { policy: { ab: [-1, -1, -1], right: [-1, -2], wrong: [-0.5, -0.5] } };
  const score = async (all, { model }) =>
    all.map(({ text, positions }) => ({ logprobs: logprobs[model]?.[text] ?? positions.map(() => -2) }));
  const shown = (...answers) => ({
    ...group(answers),
    task: task('d', { traces: ['ab'] }),
    notes: { demonstration: 1 },
  });
  const [right, wrong] = [answer(1, { text: 'right' }), answer(0, { text: 'wrong' })];

  it("gives each sequence the slope of its pairs' loss, and keeps them out of the RL term", async () => {
    const { call, metrics } = stageWith([options]);
    const groups = [group([1, 0]), shown(right, wrong, answer(undefined)), shown(wrong)];
    const [[rl, term]] = await call('batcher', groups, { chat, score });
    expect([rl.trajectories.length, term.trajectories.length, term.denominator, term.coefficient]).toEqual([
      2, 5, 3, 3,
    ]);

    // The log ratios are 3 for the demonstration, 1 for the right answer and 3 for the wrong one.
    const pair = (beta, better, worse) => log(1 + exp(-beta * (better - worse)));
    const total = ([a, b, c, d, e]) => pair(0.1, a, b) + pair(0.5, a, c) + pair(1, d, e);
    const at = [3, 1, 3, 3, 3];
    expect(metrics.demonstrationLoss).toBeCloseTo(total(at) / 3, 9);
    for (const [i, trajectory] of term.trajectories.entries()) {
      const input = { trajectory, logprobs: logprobs.policy[trajectory.text] };
      const moved = (given) => given.logprobs.reduce((sum, logprob) => sum + logprob + 2, 0);
      expectWeightsToBeSlopes(term.loss, input, (given) => total(at.with(i, moved(given))));
      expectWeightsToBeSlopes(term.loss, input);
    }
  });

  it('draws on the same few demonstrations at every step, and only on those that fit', async () => {
    const traces = [[], ['far too long'], ['a'], ['b'], ['c']];
    const tasks = traces.map((texts, i) => task(i, { traces: texts }));
    const sample = async (chosen) => chosen.map(({ id, notes }) => group([1, 0], id, { notes }));
    const context = { chat, tasks, sample, draw: () => tasks, verify: async (groups) => groups };
    const { call } = stageWith([{ name: 'fest', demonstrations: 2 }], { maxLength: 8 });
    const seen = new Set();
    for (let step = 1; step <= 12; step++) {
      const [, ...added] = await call('reward', [group([1, 0])], { ...context, step });
      seen.add(added.map((each) => each.task.id).join());
    }
    expect([...seen].sort()).toEqual(['2', '3']);
  });
});

it('entropy-checkpoint takes the highest entropy among the nearly most accurate', async () => {
  const { call } = stageWith(['entropy-checkpoint'], { kind: 'distill' });
  const checks = [
    [0, 3],
    [0, 2.5],
    [10, 2],
    [18, 1],
    [19, 0.5],
    [17, 1.5],
    [20, 0.2],
  ];
  const chosen = [];
  for (const [i, [correct, entropy]] of checks.entries()) {
    const answers = Array.from({ length: 20 }, (_, n) =>
      answer(Number(n < correct), { columns: { entropy: [entropy] } }),
    );
    chosen.push((await call('review', {}, { step: i + 1, probe: async () => [group(answers)] })).best);
  }
  expect(chosen).toEqual([1, 2, 3, 4, 4, 4, 4]);
});

it.each([
  [['rg-opd', 'on-policy-distill'], 'rl', /verifier's place/],
  [['rg-opd', 'direct-opd'], 'rl', /both replace the loss/],
  [['direct-opd', 'kl'], 'rl', /KL term of its own/],
  [['direct-opd', 'on-policy-distill'], 'rl', /only its own advantages/],
  [['srl', 'spec-rl'], 'rl', /first tokens/],
  [['entropy-checkpoint', 'validation'], 'distill', /both choose the weights/],
  [[{ name: 'direct-opd', minKl: 3 }], 'rl', /minKl is above maxKl/],
  [['pear'], 'rl', /for distill stages/],
])('refuses %j in %s', (methods, kind, reason) => {
  expect(() => stageWith(methods, { kind })).toThrow(reason);
});
