import { describe, expect, it, vi } from 'vitest';
import { answer, group, rounded, stageWith, task } from './support.ts';

async function rewards({ call }, answers) {
  const [{ trajectories }] = await call('reward', [group(answers)]);
  return trajectories.map(({ reward }) => reward && rounded(reward));
}

it('overlong-penalty grows over the last fifth of the limit', async () => {
  const answers = [100, 16384, 18432, 20480].map((length) => answer(1, { length }));
  const stage = stageWith(['overlong-penalty'], { maxTokens: 20480 });
  expect(await rewards(stage, [...answers, answer(0, { length: 18432 })])).toEqual([1, 1, 0.5, 0, -0.5]);
});

it('random-length-limit gives the expected reward, and never softens a penalty', async () => {
  const limit = { name: 'random-length-limit', from: 2 / 3 };
  const answers = [...[30, 60, 75, 90].map((length) => answer(1, { length })), answer(0, { length: 81 })];
  expect(await rewards(stageWith([limit], { maxTokens: 90 }), answers)).toEqual([1, 1, 0.5, 0, 0]);
  expect(await rewards(stageWith([limit, 'overlong-penalty'], { maxTokens: 90 }), answers.slice(-1))).toEqual([-0.5]);
});

it("confidence-reward signs the geometric mean of the tokens' probabilities", async () => {
  const columns = { sampler: [0.9, 0.4].map(Math.log) };
  const answers = [1, 0, undefined].map((reward) => answer(reward, { columns }));
  expect(await rewards(stageWith(['confidence-reward']), answers)).toEqual([0.6, -0.6, undefined]);
});

describe('rlcr', () => {
  const stating = (reward, confidence) => answer(reward, { text: `7 <confidence>${confidence}</confidence>\n` });

  it('rewards calibration, and scores a missing or impossible confidence 0', async () => {
    const stage = stageWith(['rlcr']);
    const malformed = [...['80', '', 'high', '-0.1'].map((stated) => stating(1, stated)), answer(1)];
    const answers = [stating(1, 0.8), stating(0, 0.8), stating(0, 0), stating(undefined, 1), ...malformed];
    expect(await rewards(stage, answers)).toEqual([1.48, 0.68, 1, undefined, 0, 0, 0, 0, 0]);
    expect(rounded([stage.metrics.statedConfidence, stage.metrics.brier])).toEqual([0.375, 0.2267]);
  });

  it('asks where there is room, and hides the confidence from the verifier', async () => {
    const tasks = [task('3+4'), task('1+'.repeat(80))];
    const sample = vi.fn(async (asked) => asked.map((task) => ({ task, trajectories: [stating(0, 0.8)] })));
    const verify = async (groups) =>
      groups.map((each) => ({
        ...each,
        trajectories: each.trajectories.map(({ text }) => answer(Number(text === '7'))),
      }));
    const chat = () => ({ promptTokens: ([{ content }]) => [...content] });
    const groups = await stageWith(['rlcr'], { maxLength: 200 }).call('rollout', tasks, { sample, verify, chat });

    const [short, long] = sample.mock.calls[0][0];
    expect(short.prompt[0].content).toMatch(/^3\+4\n\n.*<confidence>/);
    expect(long).toEqual(tasks[1]);
    expect(groups[0]).toEqual({ task: tasks[0], trajectories: [{ ...stating(0, 0.8), verdict: answer(1).verdict }] });
  });

  it('warns when no answer states a confidence', async () => {
    const warn = vi.fn();
    for (const statedConfidence of [0.1, 0]) await stageWith(['rlcr']).call('control', { statedConfidence }, { warn });
    expect(warn).toHaveBeenCalledExactlyOnceWith(expect.stringContaining('Warm up'));
  });
});

it("overlong-penalty does not count tfpi's block against maxTokens", async () => {
  const groups = [group([answer(1, { length: 13 })], 'a', { notes: { extraRoom: 4 } })];
  const [{ trajectories }] = await stageWith(['overlong-penalty']).call('reward', groups);
  expect(trajectories[0].reward).toBe(0.5);
});
