import { mkdirSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { beforeAll, describe, expect, it } from 'vitest';
import { ChangedRunError, StopRequest } from '../../core/errors.ts';
import { areIntact, blobsIn } from '../../store/blobs.ts';
import { collectGarbage, removeRun } from '../../store/log/gc.ts';
import { readJournal, viewRun } from '../../store/log/run-view.ts';
import { temporaryFolder } from '../support/folders.ts';
import { doFileWorkInline } from '../support/inline-files.ts';
import { essenceOf, runInProcess, submitInProcess } from '../support/pipeline.ts';
import {
  atStep,
  copyOf,
  countCalls,
  keysOf,
  newStore,
  overwrite,
  stageOf,
  stopWhen,
  warmRecipes,
} from '../support/runs.ts';
import { verifyInProcess } from '../support/shortcuts.ts';

verifyInProcess();
doFileWorkInline();

let [warm, finished, undisturbed] = [];
const run = (store, set, options) => runInProcess(store, warm.recipe(set), { ...warm, ...options });
const statuses = ({ stages }) => stages.map(({ status }) => status).join(' ');

beforeAll(async () => {
  warm = await warmRecipes();
  finished = newStore();
  await run(finished);
  undisturbed = await essenceOf(finished);
});

describe('the stage cache', () => {
  it.each([
    [{}, 'cached cached cached cached cached'],
    [{ 'stages.evaluate.samples': 3 }, 'cached cached cached cached completed'],
    [{ 'stages.rl.learningRate': 1e-3 }, 'cached cached completed completed completed'],
    [{ 'durability.maxErrors': 9, name: 'renamed' }, 'cached cached cached cached cached'],
    [{ seed: 2 }, 'cached completed completed completed completed'],
    [{ cache: false }, 'completed completed completed completed completed'],
  ])('after the edit %j, reruns only what it reaches', async (set, expected) => {
    expect(statuses(await run(copyOf(finished), set, { id: 'second' }))).toBe(expected);
  });

  it('takes no damaged result, and still takes what follows from equal weights', async () => {
    const store = copyOf(finished);
    overwrite(store, (await keysOf(store, /distill\/.*trained/))[0], 'damaged');
    // The result of rl names the weights that it started from, so it is damaged too.
    expect(statuses(await run(store, {}, { id: 'second' }))).toBe('cached completed completed cached cached');
    expect(await essenceOf(store, 'second')).toEqual(undisturbed);
  });

  it('keeps no result of a stage whose plug-in was edited while it ran', async () => {
    const [store, plugin] = [copyOf(finished), join(temporaryFolder(), 'plugin.mjs')];
    const source = "export default { methods: [{ name: 'mine', summary: '', hooks: {} }] };";
    const set = { 'stages.rl.methods': ['mine'] };
    writeFileSync(plugin, source);
    const onProgress = (progress) => atStep('rl', 4)(progress) && writeFileSync(plugin, `${source} // edited`);
    const { warnings } = await run(store, set, { id: 'edited', plugins: [plugin], onProgress });
    expect(warnings.join()).toMatch(/plug-in was edited/);
    writeFileSync(plugin, source);
    expect((await run(store, set, { id: 'again', plugins: [plugin] })).stages[2].status).toBe('completed');
  });

  it("keeps a removed run's results while another run needs them, and frees them after", async () => {
    const store = copyOf(finished);
    await run(store, { 'stages.rl.steps': 3 }, { id: 'second' });
    await removeRun(store, 'tiny');
    await collectGarbage(store);
    expect(await keysOf(store, /tiny\/stages\/rl\/blobs/)).toEqual([]);
    const outputs = (await viewRun(store, 'second')).stages.map(({ state }) => state.outcome.output);
    expect(await areIntact(store, blobsIn(outputs))).toBe(true);
    await removeRun(store, 'second');
    await collectGarbage(store);
    expect(await keysOf(store, /blobs|reports/)).toEqual([]);
    expect(statuses(await run(store, {}, { id: 'third' }))).not.toContain('cached');
  });
});

describe('the same id again', () => {
  const rows = (from) => Array.from({ length: 12 }, (_, i) => `{"question":"${from}+${i}=","answer":"${from + i}"}\n`);
  function dataRun() {
    const [store, folder] = [newStore(), temporaryFolder()];
    mkdirSync(join(folder, 'data'));
    const write = (name, from) => writeFileSync(join(folder, 'data', name), rows(from).join(''));
    write('a.jsonl', 1);
    const recipe = {
      datasets: { train: { path: join(folder, 'data'), verifier: 'exact' } },
      stages: [{ kind: 'curate', data: 'train' }],
    };
    return { write, go: (options) => runInProcess(store, recipe, { allow: [folder], ...options }) };
  }

  it('says what changed in the recipe', async () => {
    const refusal = await run(copyOf(finished), { 'stages.rl.steps': 5 }).catch((error) => error);
    expect(refusal).toBeInstanceOf(ChangedRunError);
    expect(refusal.message).toMatch(/stages\.rl\.steps.*4.*5/);
  });

  it('says which file changed', async () => {
    const { write, go } = dataRun();
    await go({ until: 'curate' });
    write('a.jsonl', 2);
    await expect(go()).rejects.toThrow(/datasets\.train: .*a\.jsonl has changed/);
  });

  it('does not read a file that arrived during the run, which a new run does', async () => {
    const { write, go } = dataRun();
    await go({ until: 'curate' });
    write('b.jsonl', 20);
    expect((await go()).stages[0].summary.read).toBe(12);
    expect((await go({ id: 'second' })).stages[0].summary.read).toBe(24);
  });
});

describe('retry', () => {
  const retry = (store, set, options) => submitInProcess(store, { retry: true, set }, { ...warm, ...options });
  async function stoppedInRl() {
    const store = newStore();
    await expect(run(store, {}, stopWhen(atStep('rl', 2)))).rejects.toThrow(StopRequest);
    return store;
  }

  it('takes a smaller micro-batch and more steps, shows them in the report, and keeps them from the cache', async () => {
    const store = await stoppedInRl();
    const { report, stages } = await retry(store, { 'stages.rl.microBatch': 4, 'stages.rl.steps': 6 });
    expect(stages[2].summary.steps).toBe(6);
    expect((await essenceOf(store)).prompts.rl.slice(0, 4)).toEqual(undisturbed.prompts.rl);
    expect(readFileSync(report, 'utf8')).toMatch(/stages\.rl\.microBatch/);
    const again = await run(store, { 'stages.rl.microBatch': 4, 'stages.rl.steps': 6 }, { id: 'second' });
    expect(again.stages[2].status).toBe('completed');
  });

  it.each([
    [{ 'stages.rl.learningRate': 1 }, /cannot take stages\.rl\.learningRate.*temper fork/s],
    [{ 'stages.rl.steps': 3 }, /only be made longer/],
    [{ 'stages.distill.steps': 9 }, /that stage has finished/],
  ])('refuses %j', async (set, message) => {
    await expect(retry(await stoppedInRl(), set)).rejects.toThrow(message);
  });
});

describe('fork', () => {
  const fork = (store, stage, step, set, parent = 'tiny', id = 'fork') =>
    submitInProcess(store, { fork: { run: parent, stage, step }, set }, { ...warm, id });

  it.each([
    ['rl', 2, 2],
    ['rl', 4, 0],
    ['distill', 1, 4],
  ])("at %s step %i with no changes reaches its parent's hash", async (stage, step, sampledSteps) => {
    const store = copyOf(finished);
    const input = { fork: { run: 'tiny', stage, step }, set: { cache: false } };
    const options = { ...warm, id: 'fork' };
    const calls = await countCalls(() => submitInProcess(store, input, { ...options, until: 'extrapolate' }));
    expect(calls.sample).toBe(sampledSteps);
    await submitInProcess(store, input, options);
    expect(await essenceOf(store, 'fork')).toEqual(undisturbed);
  });

  it('outlives a parent that is removed before it has started', async () => {
    const store = copyOf(finished);
    const input = { fork: { run: 'tiny', stage: 'rl', step: 4 } };
    await submitInProcess(store, input, { ...warm, id: 'fork', until: 'base' });
    await removeRun(store, 'tiny');
    await collectGarbage(store);
    const calls = await countCalls(() => submitInProcess(store, { retry: true }, { id: 'fork', until: 'extrapolate' }));
    expect(calls.sample).toBe(0);
    expect((await stageOf(store, 'rl', 'fork')).state.outcome.output.model.sha256).toBe(undisturbed.weights.rl);
  });

  it('needs the stages that it reads to have finished, and does the others itself', async () => {
    const [store, set] = [newStore(), { 'stages.rl.from': 'base', 'stages.extrapolate': null }];
    await run(store, set, { until: 'distill' });
    await expect(fork(store, 'evaluate', 0, {}, 'tiny', 'early')).rejects.toThrow(/has not got past/);
    const { stages } = await fork(store, 'rl', 0);
    expect(stages.find(({ name }) => name === 'distill').status).toBe('completed');
  });

  it('follows its parent up to the step and its own settings after it, as does a fork of it', async () => {
    const store = copyOf(finished);
    await fork(store, 'rl', 2, { 'stages.rl.learningRate': 1e-2, 'stages.rl.microBatch': 5 });
    const { steps } = await readJournal(store, { run: 'fork', stage: 'rl' });
    expect(steps.map(({ learningRate }) => learningRate)).toEqual([3e-3, 3e-3, 1e-2, 1e-2]);
    const snapshots = async (id) =>
      (await stageOf(store, 'rl', id)).state.outcome.output.trajectory.snapshots.map(({ blob }) => blob.sha256);
    const [parent, forked] = [await snapshots('tiny'), await snapshots('fork')];
    expect(forked.map((hash, i) => hash === parent[i])).toEqual([true, true, false, false]);

    await fork(store, 'rl', 3, {}, 'fork', 'grandchild');
    expect(await snapshots('grandchild')).toEqual(forked);
  });

  it.each([
    ['rl', 9, {}, /at most/],
    ['lr', 1, {}, /no stage "lr"/],
    ['rl', 1, { 'stages.distill.steps': 2 }, /what comes before the fork/],
  ])('refuses %s step %i with %j', async (stage, step, set, message) => {
    await expect(fork(copyOf(finished), stage, step, set)).rejects.toThrow(message);
  });
});
