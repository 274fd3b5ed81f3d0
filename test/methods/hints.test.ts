import { describe, expect, it } from 'vitest';
import { nextShare } from '../../methods/rollouts/hint-curve.ts';
import { chat, idsOf, problem, scriptedModel } from './scripted-model.ts';
import { expectWeightsToBeSlopes, rounded, stageWith } from './support.ts';

const traces = ['a wrong trace', '012345678Y'];

describe('prefix-rl', () => {
  const uniforms = (...values) => ({ random: () => ({ uniform: () => values.shift() }) });

  it('adds groups that continue a correct trace, for the prompts that fail and have one', async () => {
    const model = scriptedModel(({ id, sample }) => (id === 'e' && sample === 0 ? 'Y' : 'N'));
    const tasks = [problem('e', { traces }), problem('h', { traces }), problem('w', { traces: ['N'] }), problem('n')];
    const groups = await stageWith(['prefix-rl'], { maxTokens: 20 }).call('rollout', tasks, {
      ...model,
      ...uniforms(0, 0.5, 1),
    });
    expect(idsOf(groups)).toBe('ehwnhhh');
    expect(model.asked.slice(4).map(({ prefix }) => prefix)).toEqual(['0123', '012345', '01234567']);
    expect(groups.map(({ notes }) => notes?.hinted ?? 0)).toEqual([0, 0, 0, 0, 1, 1, 1]);
  });

  it('cuts before the answer, and leaves a trace that does not fit', async () => {
    const model = scriptedModel(() => 'N');
    const tasks = [problem('a', { answer: '12345', traces: ['so 12345'] }), problem('b', { traces })];
    await stageWith([{ name: 'prefix-rl', prefixes: 1 }]).call('rollout', tasks, { ...model, ...uniforms(1) });
    expect(model.asked.slice(2).map(({ prefix }) => prefix)).toEqual(['so ']);
  });
});

it('oc-grpo trains the shortest hint that works under the plain prompt, weighted by the clamped ratio', async () => {
  const model = scriptedModel(({ prompt, sample }) => (prompt.startsWith('h\nHint: 0123') && sample < 2 ? 'aY' : 'aN'));
  const scored = [];
  const score = async (answers) => {
    scored.push(...answers.map(({ tokens }) => chat.decode(tokens)));
    return answers.map(() => ({ logprobs: [-2, -0.5, -9] }));
  };
  const { call } = stageWith(['oc-grpo']);
  const groups = await call('rollout', [problem('h', { traces }), problem('x', { traces })], { ...model, score });
  expect(model.asked.filter(({ id }) => id === 'h').map(({ prompt }) => prompt)).toEqual([
    'h',
    'h\nHint: 01',
    'h\nHint: 0123',
  ]);
  expect(model.asked.at(-1).prompt).toBe('x\nHint: 012345678Y');
  expect(groups).toHaveLength(model.asked.length);
  const kept = groups.filter(({ discarded }) => !discarded);
  expect(idsOf(kept)).toBe('xh');
  expect(scored).toEqual(['haY', 'haY', 'haN', 'haN']);

  const [, { trajectories }] = await call('advantage', await call('reward', kept));
  expect(trajectories[0].positions).toEqual([1, 2, 3]);
  // The advantage 0.866, times exp(-1), then exp(0.5) held at 1, then exp(-8) held at 0.01.
  expect(rounded(trajectories[0].columns.advantage)).toEqual([0.3186, 0.866, 0.0087]);
});

describe('seele', () => {
  const trials = (...pairs) => pairs.map(([share, accuracy]) => ({ share, accuracy }));

  // Points of 0.2 + 0.8 / (1 + exp(-10 (p - 0.6))), which is a half at 0.6 - ln(0.5 / 0.3) / 10.
  it('fits the curve and solves it for the target', () => {
    const points = trials([0.2, 0.2144], [0.5, 0.4152], [0.7, 0.7848], [0.9, 0.9621]);
    expect(nextShare(points, 0.5)).toBeCloseTo(0.5489, 2);
    expect(nextShare(points, 0.6)).toBeCloseTo(0.6, 2);
  });

  it('bisects with too few points, averages repeats, and stays within the solution', () => {
    expect(nextShare(trials([0.8, 1]), 0.5)).toBe(0.4);
    expect(nextShare(trials([0.8, 1], [0.4, 0]), 0.5)).toBeCloseTo(0.6);
    expect(nextShare(trials([0.3, 1], [0.3, 0]), 0.5)).toBe(0.3);
    expect(nextShare(trials([0.8, 1], [0.4, 1], [0.2, 1]), 0.5)).toBe(0);
    expect(nextShare(trials([0.5, 0], [0.7, 0], [0.9, 0]), 0.5)).toBe(1);
  });

  it('searches in rounds, starts the next visit where it ended, and imitates the hints', async () => {
    const model = scriptedModel(({ prefix }) => (prefix.length >= 7 ? 'Y' : 'N'));
    const { call } = stageWith([{ name: 'seele', rounds: 2 }], { maxTokens: 20 });
    const tasks = [problem('p', { traces }), problem('n')];
    const groups = await call('rollout', tasks, model);
    expect(groups.map(({ trajectories }) => trajectories.map(({ text }) => text))).toEqual([
      ['012345678Y', '012345678Y', '01234N', '01234N'],
      ['N', 'N', 'N', 'N'],
    ]);
    await call('observe', groups);
    await call('rollout', tasks, model);
    expect(model.asked[4]).toMatchObject({ prefix: '0123456', samples: 2 });

    const [[, hints]] = await call('batcher', groups);
    expect(hints).toMatchObject({ coefficient: 0.001, denominator: 14 });
    expect(hints.trajectories.map(({ tokens, positions }) => chat.decode(positions.map((at) => tokens[at])))).toEqual([
      '012345678',
      '01234',
    ]);
    expectWeightsToBeSlopes(hints.loss, { logprobs: [-1, -2, -0.5, -3, -1], trajectory: hints.trajectories[1] });
  });
});
