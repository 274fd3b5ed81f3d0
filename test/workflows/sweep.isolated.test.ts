import { existsSync, readFileSync, writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { afterAll, afterEach, beforeAll, describe, expect, test } from 'vitest';
import { FatalError } from '../../core/errors.ts';
import { applyOverrides } from '../../core/recipe/overrides.ts';
import { mean, standardError } from '../../core/statistics.ts';
import { initModel } from '../../models/init.ts';
import { parseRecipe } from '../../planning/parse-recipe.ts';
import { compareSweep } from '../../report/sweep.ts';
import { findRun, runIds } from '../../store/log/run-log.ts';
import { viewRun } from '../../store/log/run-view.ts';
import { cli, distill, eventually, model, rows, write } from '../support/cluster.ts';
import { temporaryFolder } from '../support/folders.ts';
import { doFileWorkInline } from '../support/inline-files.ts';
import { runInProcess, submitInProcess } from '../support/pipeline.ts';
import { newStore } from '../support/runs.ts';
import { verifyInProcess } from '../support/shortcuts.ts';
import { quickCluster } from './sweep-support.ts';

verifyInProcess();
doFileWorkInline();

const [root, store] = [temporaryFolder(), newStore()];
const recipe = {
  name: 'letters',
  model: join(root, 'model'),
  datasets: {
    train: { path: write(join(root, 'a.jsonl'), rows('a')), columns: { trace: 'trace' }, verifier: 'exact' },
    test: { path: write(join(root, 'test.jsonl'), rows('a', { from: 100, count: 16 })), verifier: 'exact' },
  },
  stages: [
    { kind: 'curate', data: 'train' },
    distill,
    { kind: 'evaluate', data: 'test', samples: 2, maxTokens: 3, greedy: false, probe: false },
  ],
};
const grid = { 'stages.distill.steps': [1, 25] };
let [temper, address, script, stop] = [];

beforeAll(async () => {
  const { init } = parseRecipe({ ...recipe, model }).model;
  await initModel(init, 1, recipe.model);
  // Reached after the third run has started and before the fourth does. The runs continue as new too.
  ({ temper, address, script, stop } = await quickCluster(store, { 'limit.historyCount.suggestContinueAsNew': 27 }));
});
afterEach(() => Object.assign(script, { holds: () => false, before: () => {} }));
afterAll(() => stop?.());

const runsOf = ({ settings }) => settings.flatMap(({ runs }) => runs);
const inHand = async (sweep) => (await sweep.status())?.running.map(({ label }) => label) ?? [];

describe('two settings and two seeds', () => {
  let first;

  test('a run waits only for the stages that it shares, and one that fails takes nothing from the others', async () => {
    const reached = new Set();
    let held = 'curate';
    script.holds = ({ run, stage }) => reached.add(`${run} ${stage}`) && stage === held;
    const countAt = (stage) => [...reached].filter((entry) => entry.endsWith(` ${stage}`)).length;
    const sweep = await temper.sweep(recipe, { id: 'grid', grid, seeds: 2, concurrency: 3 });
    await eventually(() => countAt('curate') > 0);
    expect(await inHand(sweep)).toEqual(['distill.steps=1, seed 1']);

    held = 'distill';
    await eventually(() => countAt('distill') >= 3);
    const { running } = await sweep.status();
    expect(running.map(({ label }) => label)).toEqual([
      'distill.steps=1, seed 1',
      'distill.steps=25, seed 1',
      'distill.steps=1, seed 2',
    ]);

    script.before = ({ run }) => {
      if (run === running[1].id) throw new FatalError('The disk <b>melted</b>.');
    };
    held = undefined;
    first = await sweep.result();
    expect(first).toMatchObject({
      status: 'incomplete',
      failures: [{ id: running[1].id, error: 'The disk <b>melted</b>.' }],
    });
    expect(runsOf(first).map(({ status }) => status)).toEqual(['completed', 'completed', 'failed', 'completed']);
    expect(first.settings[1].scores[0].difference).toEqual({ value: expect.any(Number), seeds: 1 });
    expect(first.settings[1].scores[0].verdict).toBeUndefined();
    expect(readFileSync(first.report, 'utf8')).toMatch(/3 of 4 runs completed.*&#60;b&#62;melted/s);
  });

  test('each shared stage was computed once, over all the seeds', async () => {
    const views = await Promise.all(runsOf(first).map(({ id }) => viewRun(store, id)));
    const computed = views.flatMap(({ stages }) => stages.filter(({ status }) => status === 'completed'));
    expect(computed.map(({ name }) => name).filter((name) => /base|curate/.test(name))).toEqual(['base', 'curate']);
  });

  test('its history was cut short on the way', async () => {
    const { events } = await temper.client.workflow.getHandle('grid').fetchHistory();
    expect(events[0].workflowExecutionStartedEventAttributes.continuedExecutionRunId).toBeTruthy();
  });

  test('the command then runs only what is lacking, and compares the settings over the seeds', async () => {
    const file = write(join(root, 'letters.json'), JSON.stringify(recipe));
    const flags = ['--grid', 'stages.distill.steps=1,25', '--seeds', '2', '--id', 'grid', '--store', store.location];
    const { code, stdout, stderr } = await cli(['sweep', file, ...flags, '--address', address]);
    expect(code, stderr).toBe(0);
    const opens = await Promise.all(runsOf(first).map(async ({ id }) => (await findRun(store, id)).opens.length));
    expect(opens).toEqual([1, 1, 2, 1]);
    expect(stdout).toMatch(/\n1 +2 +.*the baseline\n25 +2 +\d+\.\d% \[.*\] better\n/);

    const { status, settings, report } = await temper.client.workflow.getHandle('grid').result();
    expect(status).toBe('completed');
    const scoreOf = async ({ id }) =>
      (await viewRun(store, id)).stages.at(-1).state.outcome.output.evaluations.at(-1).metrics['pass@1'].value;
    const [short, long] = await Promise.all(settings.map(({ runs }) => Promise.all(runs.map(scoreOf))));
    const differences = long.map((score, i) => score - short[i]);
    const { score, difference } = settings[1].scores[0];
    expect(score.value).toBeCloseTo(mean(long));
    const error = Math.max(standardError(differences), 1 / 32 / Math.SQRT2);
    expect(difference.low).toBeCloseTo(mean(differences) - 12.706 * error, 3);

    const links = [...readFileSync(report, 'utf8').matchAll(/href="(\.\.[^"]*)"/g)];
    expect(links.map(([, link]) => existsSync(join(dirname(report), link)))).toEqual([true, true, true, true]);
  });

  test('it does not mix its runs with those of other data', async () => {
    const set = { 'datasets.train.path': write(join(root, 'b.jsonl'), rows('b')) };
    const sweep = await temper.sweep(recipe, { id: 'grid', grid, set });
    await expect(sweep.result()).rejects.toThrow(/other inputs to its stage curate.*new --id/);
  });
});

test('the comparison warns of a run that a retry lengthened, and does without damaged answers', async () => {
  const options = (id, until) => ({ id, until, allow: [root] });
  const short = applyOverrides(recipe, { 'stages.distill.steps': 1 });
  await runInProcess(store, short, options('plain'));
  await runInProcess(store, short, options('longer', 'distill'));
  await submitInProcess(store, { retry: true, set: { 'stages.distill.steps': 2 } }, options('longer'));
  const { answers } = (await viewRun(store, 'longer')).stages.at(-1).state.outcome.output;
  writeFileSync(join(store.location, answers.at(-1).blob.key), 'damaged');
  const runs = ['plain', 'longer'].map((id, setting) => ({ id, setting, seed: 1 }));
  const { comparison } = await compareSweep(store, { sweep: 'own', grid, metric: 'pass@1', runs, failures: [] });
  expect(comparison.warnings).toEqual([expect.stringContaining('The run longer was changed')]);
  expect(comparison.settings[1].scores).toMatchObject([{ unpaired: 'the stored answers are damaged' }]);
});

test('a mistake in the last setting is found before any run starts', async () => {
  const before = await runIds(store);
  const sweep = await temper.sweep(recipe, { grid: { 'stages.distill.methods': [[], ['nope']] } });
  const error = await sweep.result().catch((thrown) => thrown);
  expect(error).toMatchObject({ isBadInput: true, message: expect.stringMatching(/methods=\[nope\].*no method/) });
  expect(await runIds(store)).toEqual(before);
});

test("the UI's form is told what its input should be", async () => {
  const args = [{ recipe: 'quickstart', seed: 3 }];
  const started = temper.client.workflow.execute('sweep', { workflowId: 'typed', taskQueue: 'temper', args });
  expect((await started.catch(({ cause }) => cause)).message).toMatch(/must be like.*Did you mean "seeds"/s);
});

test("a grid's own files reach the workers, and cancelling stops the run in hand and starts no other", async () => {
  const files = { 'datasets.train.path': ['c', 'd'].map((name) => write(join(root, `${name}.jsonl`), rows(name))) };
  const reached = new Set();
  script.holds = ({ run }) => reached.add(run);
  const sweep = await temper.sweep(recipe, { id: 'cancelled', grid: files, seeds: [7], concurrency: 1 });
  await eventually(() => reached.size > 0);
  await sweep.cancel();
  const error = await sweep.result().catch((thrown) => thrown);
  expect([error.type, existsSync(error.message.split('Report: ')[1])]).toEqual(['Cancelled', true]);
  const started = (await runIds(store)).filter((id) => id.startsWith('cancelled-'));
  expect(started).toEqual([...reached]);
  const { status, plan } = await viewRun(store, started[0]);
  expect([status, plan.recipe.seed]).toEqual(['cancelled', 7]);
  expect(plan.recipe.datasets.train.path).toMatch(/uploads\/\w+\/c\.jsonl$/);
  expect(await store.list('sweeps/cancelled/')).toHaveLength(1);
});
