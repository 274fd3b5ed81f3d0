/** Whole runs on the slot sampler. */
import { describe, expect, it } from 'vitest';
import { ranksFor } from '../../../engines/torch/launch.ts';
import { TorchLearner } from '../../../engines/torch/learner.ts';
import { TorchSampler } from '../../../engines/torch/sampler.ts';
import { allMethods } from '../../../methods/registry.ts';
import { methodTests } from '../../methods/every-method.ts';
import { doFileWorkInline } from '../../support/inline-files.ts';
import { essenceOf, runInProcess } from '../../support/pipeline.ts';
import { countCalls, newStore, stageOf, warmRecipes } from '../../support/runs.ts';
import { checkTokenIdsOnce, skipReports, verifyInProcess } from '../../support/shortcuts.ts';
import { python, SLOTS } from './support.ts';

verifyInProcess();
skipReports();
checkTokenIdsOnce();
doFileWorkInline();

const classes = { sample: TorchSampler, step: TorchLearner };
/** One for each way in which methods sample. TEMPER_TEST_ALL_METHODS runs every method, which takes minutes. */
const METHODS = ['annealed-decoding', 'dynamic-sampling', 'spec-rl'];

describe.skipIf(!python)('in slots', () => {
  it('a run is the same under another sampleBatch, a tiny cache, and a kill in the middle of sampling', async () => {
    const warm = await warmRecipes();
    const small = { engine: SLOTS, 'stages.rl.steps': 2, 'stages.rl.samples': 4, 'stages.rl.maxTokens': 20 };
    const run = (store, set = {}, options = {}) =>
      runInProcess(store, warm.recipe({ ...small, ...set }), { ...warm, ...options });
    const [calm, cramped, killed] = [newStore(), newStore(), newStore()];
    const answers = (await countCalls(() => run(calm), undefined, classes)).sample;
    const expected = await essenceOf(calm);
    expect(expected.weights.rl).not.toBe(expected.weights.distill);

    const batches = ['rl', 'extrapolate', 'evaluate'].map((stage) => [`stages.${stage}.sampleBatch`, 3]);
    await run(cramped, { ...Object.fromEntries(batches), 'engine.kvCacheGiB': 1e-9 });
    expect(await essenceOf(cramped)).toEqual(expected);

    // Once ten answers of the first step are in, and the others are in their slots or wait for one.
    const [pid] = (await ranksFor(SLOTS)).pids;
    const kill = async (name, count, earlier) => {
      if (name === 'sample' && count === 10) void Promise.all(earlier).then(() => process.kill(pid, 'SIGKILL'));
    };
    await expect(countCalls(() => run(killed), kill, classes)).rejects.toThrow(/engine was killed/);
    const { lastStep, parts } = (await stageOf(killed, 'rl')).state;
    const committed = parts.flatMap(({ keys }) => keys).filter((key) => key.startsWith('answer ')).length;
    expect([lastStep, committed >= 10, committed < 32]).toEqual([0, true, true]);
    expect((await countCalls(() => run(killed), undefined, classes)).sample).toBe(answers - committed);
    expect(await essenceOf(killed)).toEqual(expected);
  });

  const methods = allMethods([]).filter(({ name }) => process.env.TEMPER_TEST_ALL_METHODS || METHODS.includes(name));
  describe('the method', () => methodTests(methods, { set: { engine: { ...SLOTS, slots: 32 } }, classes }));
});
