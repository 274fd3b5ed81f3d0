import { existsSync, rmSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { beforeAll, describe, expect, it, vi } from 'vitest';
import { spreadRecipe } from '../../bench/fleet/recipe.ts';
import { applyOverrides } from '../../core/recipe/overrides.ts';
import { declareEngine } from '../../sampling/shards/shard.ts';
import { collectGarbage } from '../../store/log/gc.ts';
import { Mailbox } from '../../store/mailbox.ts';
import { temporaryFolder } from '../support/folders.ts';
import { doFileWorkInline } from '../support/inline-files.ts';
import { essenceOf, plan, runInProcess } from '../support/pipeline.ts';
import { asRemoteWorker, runShards, runSpread } from '../support/remote-workers.ts';
import { countCalls, keysOf, newStore, overwrite, stageOf } from '../support/runs.ts';
import { drawOneReport, verifyInProcess } from '../support/shortcuts.ts';

verifyInProcess();
drawOneReport();
doFileWorkInline();

const scoring = (set = {}) =>
  applyOverrides(
    {
      model: { init: { layers: 1, width: 16, heads: 2, context: 48 } },
      datasets: { test: { env: 'arithmetic', difficulty: 1, size: 12, split: 'test' } },
      stages: [
        { kind: 'evaluate', data: 'test', samples: 2, sampleBatch: 4, maxTokens: 4, shardBatches: 2, greedy: false },
      ],
    },
    set,
  );
const outcomeOf = async (store) => (await stageOf(store, 'evaluate')).state.outcome;

describe('a run with every kind of shard', () => {
  it('gives what one process gives, in one round a stage, and leaves its mailbox empty', async () => {
    const [alone, spread] = [newStore(), newStore()];
    await runInProcess(alone, spreadRecipe(4));
    const rounds = await runSpread(spread, spreadRecipe(4));
    expect(await essenceOf(spread)).toEqual(await essenceOf(alone));
    expect(Object.keys(rounds)).toEqual(['curate', 'taught', 'extrapolate', 'evaluate']);
    for (const counts of Object.values(rounds)) expect(counts).toEqual([expect.toSatisfy((count) => count > 1)]);
    expect(await keysOf(spread, /slots/)).toEqual([]);
  });

  it('lets stages wait only for those that they read, and a promotion for all', async () => {
    const recipe = spreadRecipe(4);
    recipe.stages.push({ kind: 'promote', alias: 'best', maxTokens: 9 }, { ...recipe.stages.at(-1), name: 'last' });
    const { stages } = await plan(newStore(), { recipe });
    const after = Object.fromEntries(stages.map(({ name, after }) => [name, after]));
    expect(after).toMatchObject({ ahead: ['warm', 'curate'], taught: ['warm', 'curate'] });
    expect(after.merge).toEqual(expect.arrayContaining(['taught', 'extrapolate']));
    expect(after.promote).toEqual(stages.slice(0, -2).map(({ name }) => name));
    expect(after.last).toContain('promote');
  });
});

describe('the shards of an evaluation', () => {
  let expected: unknown;
  let batches: number;
  beforeAll(async () => {
    const store = newStore();
    batches = (await countCalls(() => runInProcess(store, scoring()))).sample;
    expected = (await outcomeOf(store)).output.evaluations;
  });

  it('are not made for a toy, unless the recipe gives their size', async () => {
    expect(await runSpread(newStore(), scoring({ 'stages.evaluate.shardBatches': null }))).toEqual({});
  });

  it('are ordered again only for the batch that was lost, and the one that was damaged', async () => {
    const store = newStore();
    let isFirst = true;
    async function onShards(_, job, end) {
      if (!isFirst) return runShards(store, job, end);
      isFirst = false;
      for (let index = 0; index < end.count; index++) {
        const dies = async (_name, count) => {
          if (index !== 1 || count !== 1) return;
          // Batches overlap, so the one before is still being verified.
          await vi.waitUntil(async () => (await keysOf(store, /slots\/results/)).length === 3, 60_000);
          throw new Error('killed');
        };
        const shard = () => asRemoteWorker(store, job, (worker) => worker.shard({ ...job, round: end.round, index }));
        await countCalls(shard, dies).catch((error) => expect(error.message).toBe('killed'));
      }
      overwrite(store, (await keysOf(store, /slots\/results/))[0], 'damaged');
    }
    const sampled = [];
    const counted = async (...args) =>
      sampled.push(isFirst ? await onShards(...args) : await countCalls(() => onShards(...args)));
    const rounds = await runSpread(store, scoring(), { onShards: counted });
    expect(rounds.evaluate).toEqual([expect.toSatisfy((count) => count >= 3), 1]);
    expect([batches >= 6, sampled[1].sample]).toEqual([true, 1]);
    expect((await outcomeOf(store)).output.evaluations).toEqual(expected);
  });

  it('leave only garbage if they run after the result', async () => {
    const store = newStore();
    await runSpread(store, scoring());
    const mailbox = new Mailbox(store, { run: 'tiny', stage: 'evaluate' });
    await mailbox.put('results/late', {});
    expect((await collectGarbage(store)).files).toBe(1);
    expect(await mailbox.names('')).toEqual([]);
  });

  it('are kept by gc until then', async () => {
    const store = newStore();
    const onShards = async (...args) => {
      await runShards(...args);
      expect((await collectGarbage(store)).files).toBe(0);
    };
    expect((await runSpread(store, scoring(), { onShards })).evaluate).toHaveLength(1);
  });

  it('say so when one ran on another engine, and keep the stage out of the cache', async () => {
    const store = newStore();
    async function onShards(_, job, end) {
      await runShards(store, job, end);
      const { fingerprints } = (await stageOf(store, 'evaluate')).state;
      await declareEngine(new Mailbox(store, job), { ...fingerprints[0], processor: 'another' });
    }
    await runSpread(store, scoring(), { onShards });
    const { warnings, cacheKey } = await outcomeOf(store);
    expect(warnings).toContainEqual(expect.stringMatching(/another engine helped \(processor: .*another/));
    expect(cacheKey).toBeUndefined();
  });

  it("do not keep a broken verifier's errors for the next attempt, but keep the samples", async () => {
    const [store, folder] = [newStore(), temporaryFolder()];
    const [plugin, broken] = [join(folder, 'plugin.mjs'), join(folder, 'broken')];
    const verify = `() => { if (existsSync('${broken}')) throw new Error('down'); return { verdict: 'wrong', reward: 0 }; }`;
    writeFileSync(
      plugin,
      `import { existsSync } from 'node:fs';
       export default { verifiers: [{ name: 'flaky', summary: '', verify: ${verify} }] };`,
    );
    writeFileSync(broken, '');
    const run = () => runSpread(store, scoring({ 'datasets.test.verifier': 'flaky' }), { plugins: [plugin] });
    await expect(run()).rejects.toThrow(/The verifier of test failed on \d+ of \d+ answers/);
    rmSync(broken);
    expect([existsSync(broken), (await countCalls(run)).sample]).toEqual([false, 0]);
    expect((await outcomeOf(store)).output.evaluations[0].errors).toBe(0);
  });
});
