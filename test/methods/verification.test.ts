import { describe, expect, it } from 'vitest';
import { chooseMethods } from '../../methods/registry.ts';
import { checkPrompt, readVerdict, verdictTokens } from '../../methods/verification/self-check.ts';
import { collectedMetrics } from '../../training/metrics.ts';
import { chat, refusalOf, scriptedModel } from './scripted-model.ts';
import { answer, expectWeightsToBeSlopes, group, rounded, stageWith } from './support.ts';

const wording = { template: '{problem}:{solution}?', yes: 'Y', no: 'N' };
const said = (text, reward, rest) => answer(reward, { text, ...rest });
const advantages = (groups) =>
  groups.map((each) =>
    rounded(
      each.trajectories.map((t) => t.columns.advantage[0]),
      3,
    ),
  );
const refusal = (use, settings) => refusalOf(chooseMethods({ kind: 'rl', methods: [use] }, []).at(-1), settings);

describe('a check', () => {
  it.each([
    ['It adds up. \\boxed{Yes}', true],
    ['Yes at first sight, but \\boxed{\\text{no}}', false],
    ['There is no error, so: **yes**.', true],
    ['No, the sum is 7', false],
    ['**No**\nThe sum is 7', false],
    ['No errors, so it is correct', undefined],
    ['<think>yes</think>I see no error here', undefined],
    ['\\boxed{yes or no}', undefined],
    ['\\boxed{42} yes', undefined],
    ['<think>yes', undefined],
  ])('reads %j as %s', (text, verdict) => expect(readVerdict(text, false, { yes: 'Yes', no: 'No' })).toBe(verdict));

  it('that was truncated counts only if it is the verdict alone', () => {
    expect([readVerdict('Y', true, wording), readVerdict('I say Y', true, wording)]).toEqual([true, undefined]);
  });

  it('keeps the other turns, hides the thinking, and does not read a solution for placeholders', () => {
    const prompt = [
      { role: 'system', content: 's' },
      { role: 'user', content: '{solution}' },
    ];
    expect(checkPrompt(prompt, '<think>t</think>$& {problem}', wording)).toEqual([
      prompt[0],
      { role: 'user', content: '{solution}:$& {problem}?' },
    ]);
  });

  it('is scored where the two verdicts part', () => {
    const { prefix, yes, no } = verdictTokens(chat, [{ content: 'p' }], { yes: 'ok', no: 'off' });
    expect([chat.decode(prefix), chat.decode([yes, no])]).toEqual(['po', 'kf']);
  });
});

describe('rl-v', () => {
  const groups = [group([said('1', 1), said('2', 0), said('3', 0), said('4', 0), said('5', undefined)])];

  it('adds the class-balanced cross-entropy of one verdict token', async () => {
    const { call, metrics } = stageWith([{ name: 'rl-v', ...wording, coefficient: 2 }], { maxLength: 9 });
    const [[solving, term]] = await call('batcher', groups, { chat: () => chat });
    expect(solving.trajectories).toHaveLength(4);
    expect(term.trajectories.map(({ tokens }) => chat.decode(tokens))).toEqual(['a:1?Y', 'a:2?N', 'a:3?N', 'a:4?N']);
    expect(term.trajectories.map(({ positions }) => positions)).toEqual(Array(4).fill([4]));
    expect(rounded(term.trajectories.map(({ weight }) => weight))).toEqual([2, 0.6667, 0.6667, 0.6667]);
    expect(term).toMatchObject({ coefficient: 2, denominator: 4 });
    const losses = term.trajectories.map((trajectory, i) => term.loss({ trajectory, logprobs: [i ? -0.5 : -11.5] }));
    expect(losses[1]).toEqual({ value: 0.5, weights: [1] });
    expect(metrics.checkLoss).toBeCloseTo(6);
    const warnings = [];
    await call('control', metrics, { warn: (warning) => warnings.push(warning) });
    expect(warnings).toEqual([expect.stringContaining('hardly ever replies "Y" or "N"')]);
  });

  it('shares its examples among minibatches', async () => {
    const { call } = stageWith(
      [
        { name: 'minibatches', updates: 2 },
        { name: 'rl-v', ...wording },
      ],
      { maxLength: 9 },
    );
    const updates = await call('batcher', groups, { chat: () => chat });
    expect(updates.map(([, term]) => term.denominator)).toEqual([2, 2]);
  });

  it('says so when its checks do not fit', async () => {
    const [{ call, metrics }, warnings] = [stageWith([{ name: 'rl-v', ...wording }], { maxLength: 4 }), []];
    expect((await call('batcher', groups, { chat: () => chat }))[0]).toHaveLength(1);
    await call('control', metrics, { warn: (warning) => warnings.push(warning) });
    expect(warnings).toEqual([expect.stringContaining('did not fit in 4 tokens')]);
  });
});

describe('laser', () => {
  const scoring = (logprobs) => ({
    chat: () => chat,
    score: async () => logprobs.map((logprob) => ({ logprobs: [logprob] })),
  });
  const laser = (options) => stageWith([{ name: 'laser', token: '~', ...options }], { maxLength: 9 });

  it('pulls 0.1 x (logprob + 23) to the reward, after the end token, and leaves out what was truncated', async () => {
    const groups = [group([1, 0, 0, 0, answer(1, { stop: 'length' })])];
    const [[, term]] = await laser().call('batcher', groups, scoring([]));
    const [right, wrong] = term.trajectories;
    expect(term).toMatchObject({ coefficient: 0.1, denominator: 4 });
    expect(right).toMatchObject({ tokens: [10, 11, 12, 126], positions: [3], weight: 2 });
    const loss = (trajectory) => rounded(term.loss({ trajectory, logprobs: [-20] }).value);
    expect([loss(right), loss(wrong)]).toEqual([0.49, 0.09]);
    expectWeightsToBeSlopes(term.loss, { trajectory: right, logprobs: [-20] });
  });

  it('follows its schedule, and mixes in only scores that are spread', async () => {
    const { call } = laser({ warmup: 1, mixAfter: 1 });
    const terms = async (step) => (await call('batcher', [group([1, 0])], { step, ...scoring([]) }))[0].length;
    expect([await terms(1), await terms(2)]).toEqual([1, 2]);
    // Scores of 0.2, 1.3 and 0.6, clamped and standardised, are -1, 1 and 0. The second group's spread is 0.076.
    const groups = [group([1, 0, 0]), group([1, 1, 0])];
    const at = async (step) =>
      advantages(await call('advantage', groups, { step, ...scoring([-21, -10, -17, -18, -17, -16.5]) }));
    expect(await at(2)).toEqual([
      [1.155, -0.577, -0.577],
      [0.577, 0.577, -1.155],
    ]);
    expect(await at(3)).toEqual([
      [0.939, -0.42, -0.52],
      [0.577, 0.577, -1.155],
    ]);
  });

  it("measures the model's own baseline, and refuses what cannot work", async () => {
    const [{ call, metrics }, warnings] = [laser(), []];
    const context = { probe: async () => [group([1, 0])], warn: (warning) => warnings.push(warning) };
    await call('start', undefined, { ...context, ...scoring([-21, -23]) });
    await call('start', undefined, { ...context, ...scoring([-7, -9]) });
    expect(metrics.spareLogprob).toBe(-8);
    expect(warnings).toEqual([expect.stringMatching(/starts at -8.0.*beta above 0.13/)]);
    expect(refusal({ name: 'laser', baseline: -8 })).toMatch(/Raise beta/);
    expect(refusal({ name: 'laser', warmup: 5 }, { steps: 5 })).toMatch(/warmup takes all 5/);
    await expect(laser({ token: 'ab' }).call('batcher', [group([1])], scoring([]))).rejects.toThrow(/is 2 tokens/);
  });
});

describe('rise', () => {
  const groups = [group([said('1', 1), said('2', 0), said('3', 0)], 'a'), group([said('4', 1), said('5', 1)], 'b')];

  async function stepWith(methods, write, settings) {
    const { call, metrics, states } = stageWith(methods, { maxLength: 20, ...settings });
    const model = scriptedModel(write);
    const collected = await call('reward', groups, model);
    await call('observe', collected);
    const credited = await call('advantage', collected);
    return { collected, credited, updates: await call('batcher', credited), metrics, states, asked: model.asked };
  }

  it('rewards a grading 1, -0.5 or -1, and trains on gradings and solutions in one term', async () => {
    const use = { name: 'rise', ...wording, pick: 'all', checks: 3 };
    const { collected, credited, updates, metrics } = await stepWith([use], ({ sample }) => ['Y', 'N', 'eh'][sample]);
    const rewards = collected.map(({ task, trajectories }) => [
      task.prompt[0].content,
      trajectories.map((t) => t.reward),
    ]);
    expect(Object.fromEntries(rewards)).toMatchObject({ a: [1, 0, 0], 'a:1?': [1, -0.5, -1], 'a:2?': [-0.5, 1, -1] });
    expect(advantages(credited.filter(({ task }) => task.prompt[0].content === 'a:1?'))).toEqual([
      [1.121, -0.32, -0.801],
    ]);
    expect(updates.map((update) => update.map(({ trajectories }) => trajectories.length))).toEqual([[5 + 15]]);
    expect(rounded([metrics.checkAccuracy, metrics.checksUnreadable])).toEqual([0.3333, 0.3333]);
    expect(collectedMetrics(collected)).toEqual(collectedMetrics(groups));
  });

  it('grades one solution for every eight problems, unseen by methods that remember prompts', async () => {
    const methods = ['prompt-replay', { name: 'rise', ...wording }];
    const { asked, states } = await stepWith(methods, ({ sample }) => 'YN'[sample % 2], { prompts: 16 });
    expect(asked.map(({ samples }) => samples)).toEqual([4, 4]);
    expect(JSON.stringify(states)).toMatch(/\/a/);
    expect(JSON.stringify(states)).not.toMatch(/check/);
  });

  it('grades no solution of a discarded group', async () => {
    const { call } = stageWith([{ name: 'grpo-verif', ...wording }], { maxLength: 20 });
    const model = scriptedModel(() => 'Y');
    await call('reward', [{ ...groups[0], discarded: 'surplus' }, groups[1]], model);
    expect(model.asked.map(({ prompt }) => prompt).sort()).toEqual(['b:4?', 'b:5?']);
  });

  it('as a judge stage, trains only on a correct and a wrong solution of each problem that has both', async () => {
    const use = { name: 'rise', ...wording, pick: 'balanced', solve: false, checks: 2 };
    const { asked, updates } = await stepWith([use], ({ sample }) => 'YN'[sample]);
    expect(asked.map(({ prompt }) => prompt).join(' ')).toMatch(/^a:1\? a:[23]\?$/);
    expect(updates[0][0].trajectories.map(({ text }) => text).join('')).toBe('YNYN');
  });

  it('as grpo-verif, standardises one grading of each solution within its problem, in a term weighted 0.2', async () => {
    const { credited, updates } = await stepWith([{ name: 'grpo-verif', ...wording }], () => 'Y');
    const byPrompt = credited.map((each) => [each.task.prompt[0].content, advantages([each])[0][0]]);
    expect(Object.fromEntries(byPrompt)).toMatchObject({ 'a:1?': 1.155, 'a:2?': -0.577, 'a:3?': -0.577, 'b:4?': 0 });
    expect(updates[0].map(({ coefficient, trajectories }) => [coefficient, trajectories.length])).toEqual([
      [1, 5],
      [0.2, 5],
    ]);
  });

  it('refuses gradings that have nothing to be compared with, and verdicts that are alike', () => {
    expect(refusal({ name: 'rise', checks: 1 })).toMatch(/nothing to be compared with/);
    expect(refusal({ name: 'rise', pick: 'balanced', checks: 4 }, { samples: 1 })).toMatch(/Raise samples/);
    expect(refusal({ name: 'rise', yes: 'no' })).toMatch(/both "no"/);
    expect(refusal('grpo-verif')).toBeUndefined();
  });
});
