import { describe, expect, it } from 'vitest';
import { answer, group, stageWith } from './support.ts';

/** Ten problems with one answer each, of which so many are correct. */
const problems = (correct) => Array.from({ length: 10 }, (_, i) => group([Number(i < correct)], i));

describe('validation', () => {
  async function decisions(options, [first, ...later]) {
    const { call } = stageWith([{ name: 'validation', ...options }]);
    const warnings = [];
    const context = (correct) => ({ probe: async () => problems(correct), warn: (text) => warnings.push(text) });
    const all = [await call('start', undefined, { step: 0, ...context(first) })];
    for (const [i, correct] of later.entries())
      all.push(await call('review', {}, { step: i + 1, ...context(correct) }));
    return { best: all.map(({ best }) => best), stoppedAt: all.findIndex(({ stop }) => stop), warnings };
  }

  it('keeps the best, the later of equals, and stops when its patience ends', async () => {
    const found = await decisions({ patience: 3 }, [2, 1, 5, 4, 5, 3]);
    expect(found).toEqual({ best: [0, 0, 2, 2, 4, 4], stoppedAt: 5, warnings: [] });
  });

  it('checks every so many steps and at the end, and warns if the start was best', async () => {
    const { best, stoppedAt, warnings } = await decisions({ every: 4, patience: 0 }, [9, ...Array(10).fill(1)]);
    expect(best.flatMap((score, step) => (score === undefined ? [] : step))).toEqual([0, 4, 8, 10]);
    expect([stoppedAt, warnings.length]).toEqual([-1, 1]);
  });

  it('counts a truncated answer as wrong, and leaves failed checks out', async () => {
    const { call, metrics } = stageWith([{ name: 'validation', keepBest: false }]);
    const groups = [group([1, answer(1, { stop: 'length' })]), group([1, undefined]), group([undefined])];
    expect(await call('review', {}, { probe: async () => groups })).toEqual({});
    expect(metrics.validation).toBe(0.75);
  });
});

describe('headroom-gate', () => {
  async function gate(options, solvable, greedy) {
    const { call, metrics } = stageWith([{ name: 'headroom-gate', ...options }]);
    const warnings = [];
    const probe = async ({ temperature }) =>
      Array.from({ length: 20 }, (_, i) => group(temperature === 0 ? [Number(i < greedy)] : [0, Number(i < solvable)]));
    const { stop } = await call('start', undefined, { probe, warn: (text) => warnings.push(text) });
    return { stop, warnings, headroom: metrics.headroom };
  }

  it('lets a stage run where sampling solves clearly more than greedy decoding', async () => {
    expect(await gate({}, 15, 5)).toEqual({ stop: undefined, warnings: [], headroom: 0.5 });
  });

  it.each([
    [{}, 20, 20, /pass@4 is 100.0% and greedy 100.0% on 20 problems/],
    [{}, 0, 0, /pass@4 is 0.0%/],
    [{}, 7, 5, /35.0% and greedy 25.0%/],
    [{ margin: 0.45 }, 15, 5, /above 45.0 points/],
  ])('with %j stops where sampling solves %i and greedy %i', async (options, solvable, greedy, reason) => {
    expect((await gate(options, solvable, greedy)).stop).toMatch(reason);
  });

  it('can warn instead', async () => {
    const { stop, warnings } = await gate({ action: 'warn' }, 5, 5);
    expect([stop, warnings.length]).toEqual([undefined, 1]);
  });
});

async function controlled(method, shares, { started = true, first = 1, lag = 0 } = {}) {
  const { call } = stageWith([method]);
  if (started) await call('start', undefined, { step: 0 });
  const decisions = {};
  for (const [i, correct] of shares.entries()) {
    await call('observe', [group([answer(1, { version: Math.max(0, first + i - 1 - lag) })])]);
    const decision = await call('control', { correct }, { step: first + i, warn: () => {} });
    if (Object.keys(decision).length > 0) decisions[first + i] = decision;
  }
  return decisions;
}

describe('collapse-guard', () => {
  const guard = { name: 'collapse-guard', window: 2, maxRollbacks: 2 };

  it('goes back to where the best window began, and gives up in the end', async () => {
    expect(await controlled(guard, [0.3, 0.5, 0.7, 0.9, 0.5, 0.5, 0.4, 0.2, 0.8, 0.6, 0.1, 0.1])).toEqual({
      8: { restore: 2, scaleRate: 0.5 },
      12: { restore: 2, scaleRate: 0.5, stop: 'stopped at roll-back 2' },
    });
  });

  it('sees a collapse in the first window, and none in noise near zero', async () => {
    expect(await controlled({ ...guard, window: 3 }, [0.6, 0.1, 0])).toEqual({ 3: { restore: 0, scaleRate: 0.5 } });
    expect(await controlled(guard, [0.08, 0.08, 0, 0])).toEqual({});
  });

  it('does not count the steps that a lag still samples from the weights that it gave up', async () => {
    const decisions = await controlled(guard, [0.8, 0.8, 0, 0, 0, 0, 0.8, 0.8], { lag: 2 });
    expect(decisions).toEqual({ 4: { restore: 0, scaleRate: 0.5 } });
  });

  it('goes back no further than the fork that added it', async () => {
    const decisions = await controlled(guard, [0.8, 0.8, 0.8, 0, 0], { started: false, first: 5 });
    expect(decisions).toEqual({ 9: { restore: 5, scaleRate: 0.5 } });
  });

  it.each(['rlve', 'hard-focus', 'train-and-jump'])('is refused with %s', (other) => {
    expect(() => stageWith(['collapse-guard', other])).toThrow(/does not go with/);
  });
});

it('train-and-jump jumps from the end of the last jump, and not at the last step', async () => {
  const jump = (from, factor = 2) => ({ jump: { from, factor } });
  const steps = Array(10).fill(0);
  expect(await controlled('train-and-jump', steps)).toEqual({ 2: jump(0), 4: jump(2), 6: jump(4), 8: jump(6) });
  expect(await controlled({ name: 'train-and-jump', every: 5, factor: 3 }, steps)).toEqual({ 5: jump(0, 3) });
});
