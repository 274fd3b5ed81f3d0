import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { Readable } from 'node:stream';
import { beforeAll, describe, expect, it } from 'vitest';
import { closeRun } from '../../activities/close-run.ts';
import { Random } from '../../core/random.ts';
import { applyOverrides } from '../../core/recipe/overrides.ts';
import { FAILURES, retryAdvice } from '../../core/runs/failures.ts';
import { readRecipeFile } from '../../infra/recipe-files.ts';
import { rolloutsOf } from '../../report/rollouts.ts';
import { currentAlias } from '../../store/log/aliases.ts';
import { readJournal, viewRun } from '../../store/log/run-view.ts';
import { checkHealth, healthy } from '../../training/health.ts';
import { doFileWorkInline } from '../support/inline-files.ts';
import { plan, runInProcess, tinyRecipe } from '../support/pipeline.ts';
import { newStore } from '../support/runs.ts';
import { verifyInProcess } from '../support/shortcuts.ts';

verifyInProcess();
doFileWorkInline();

describe('a model that too high a rate ruins', () => {
  const store = newStore();
  const run = async (name, set) =>
    runInProcess(
      store,
      applyOverrides(await readRecipeFile(join(import.meta.dirname, `../cases/runs/${name}.yaml`)), set),
      { id: name },
    );
  let bad;
  beforeAll(async () => {
    bad = await run('bad');
  });

  it('has its collapse named, with the step and learningRate, and nothing else blamed', () => {
    const step = bad.stages[1].summary.collapsedAt;
    expect(step).toBeGreaterThan(1);
    expect(bad.warnings).toEqual([
      expect.stringMatching(`^rl: Training collapsed at step ${step}: .*stages.rl.learningRate`),
    ]);
  });

  it("does not take a new alias, and both models' scores and answers can be read", async () => {
    const { stages, report } = await run('first-promotion');
    const { summary } = stages[2];
    expect(summary).toMatchObject({ promoted: false, previous: null, baseline: { ref: 'run:first-promotion/base' } });
    expect(summary.guards).toMatchObject([{ dataset: 'test', from: 'base', to: 'rl', verdict: 'worse' }]);
    expect(await currentAlias(store, 'prod')).toBeUndefined();
    expect(summary.scores.map(({ dataset, stage }) => `${dataset} ${stage}`)).toEqual([
      'train base',
      'train rl',
      'test base',
      'test rl',
    ]);
    const view = await viewRun(store, 'first-promotion');
    for (const { stage: model, dataset, metrics } of summary.scores) {
      const answers = await Readable.from(rolloutsOf(store, view, { stage: 'promote', model, dataset })).toArray();
      const correct = answers.filter(({ verdict }) => verdict === 'correct');
      expect(correct.length / answers.length).toBeCloseTo(metrics['pass@1'].value);
    }
    expect(readFileSync(report, 'utf8')).toMatch(/the baseline is <code>run:first-promotion\/base.*test \(promote\)/s);
  });

  it('and a run whose groups are all discarded shows no signal, and warns', async () => {
    const { warnings } = await run('dapo-silent');
    const { steps } = await readJournal(store, { run: 'dapo-silent', stage: 'rl' });
    expect(steps.map(({ metrics }) => metrics.signal)).toEqual([0, 0, 0, 0, 0, 0]);
    expect(warnings).toEqual([expect.stringMatching(/Every group has zero variance.*no update is made/)]);
  });
});

describe('the health check', () => {
  const rl = { kind: 'rl', prompts: 8, samples: 8, maxTokens: 512, learningRate: 1e-5, methods: [] };
  const usual = { reward: 0.4, correct: 0.4, entropy: 0.5, length: 200, cutOff: 0, signal: 0.6, gradNorm: 1, loss: 1 };
  function healthAfter(steps, metricsAt, settings = rl) {
    let health = healthy();
    for (let step = 1; step <= steps; step++)
      health = checkHealth(
        health,
        { ...usual, ...metricsAt(step) },
        { name: 'rl', settings, step, steps, needsSignal: true },
      );
    return health;
  }
  const from = (first, metrics) => (step) => (step >= first ? metrics : {});

  it.each([
    [{ reward: 0.02 }, rl, /mean reward fell from 0\.40 to 0\.02/],
    [{ entropy: 3, reward: 0.35 }, rl, /entropy jumped from 0\.50 to 3\.00/],
    [{ length: 500, cutOff: 0.95, reward: 0.3 }, rl, /length jumped from 200 to 500/],
    [{ length: 3, reward: 0.3 }, rl, /length jumped from 200 to 3/],
    [{ loss: 7 }, { ...rl, kind: 'distill' }, /loss jumped from 1\.00 to 7\.00/],
  ])('names %j as a collapse', (metrics, settings, finding) => {
    const { collapsedAt, warnings } = healthAfter(150, from(130, metrics), settings);
    expect([collapsedAt, Object.values(warnings)]).toEqual([130, [expect.stringMatching(finding)]]);
  });

  it("names one in a stage's last two steps, and a loss that diverges from the first", () => {
    expect(healthAfter(20, from(19, { reward: 0 })).collapsedAt).toBe(19);
    const losses = [5.5, 10, 7.9, 18.4, 12.6, 33.6, 19.8, 11.5, 11.7];
    const health = healthAfter(losses.length, (step) => ({ loss: losses[step - 1] }), { ...rl, kind: 'distill' });
    expect(health.collapsedAt).toBe(4);
  });

  it.each([
    ['answers that grow as the reward rises', from(30, { length: 450, reward: 0.6 }), rl],
    ['two hard batches', (step) => (step === 30 || step === 31 ? { reward: 0, length: 500 } : {}), rl],
    ['a curriculum', from(30, { reward: 0.05 }), { ...rl, methods: ['hard-focus'] }],
  ])('sees none in %s', (_name, metricsAt, settings) =>
    expect(healthAfter(60, metricsAt, settings).warnings).toEqual({}),
  );

  it.each([0.05, 0.2, 0.5])('sees none in the noise of a steady run that solves %d of its problems', (share) => {
    const alarms = Array.from({ length: 20 }, (_, seed) => {
      const random = new Random('steady', seed);
      // Half of a problem's answers go together, as they do when some problems are much harder than others.
      const group = () =>
        (Number(random.uniform() < share) +
          Array.from({ length: 4 }).filter(() => random.uniform() < share).length / 4) /
        2;
      return healthAfter(200, () => ({ reward: Array.from({ length: 8 }, group).reduce((a, b) => a + b) / 8 }))
        .collapsedAt;
    });
    expect(alarms.filter(Boolean)).toEqual([]);
  });
});

describe('temper retry', () => {
  const planWith = (plugins, maxErrors = 3) => ({ recipe: { durability: { maxErrors } }, stages: [{ plugins }] });

  it.each([
    [FAILURES.fatal, planWith({}), undefined],
    [FAILURES.badInput, planWith({ 'method mine': 'hash' }), undefined],
    [FAILURES.outOfMemory, planWith({}), undefined],
    [FAILURES.error, planWith({}), undefined],
    [FAILURES.error, planWith({}, 1), 'To continue'],
    [FAILURES.error, planWith({ 'method mine': 'hash' }), 'If the fault is in a plug-in, fix it'],
    [FAILURES.error, { ...planWith({}), stages: [{ plugins: {}, endpoints: { judge: {} } }] }, 'in an endpoint'],
    [FAILURES.hung, planWith({}), 'hangSeconds'],
    [FAILURES.outage, planWith({}), 'To continue'],
  ])('after %s is advised only if it can end otherwise, case %#', (failure, stored, advice) => {
    expect(retryAdvice(stored, { ending: 'failed', failure })).toEqual(advice && expect.stringContaining(advice));
  });

  it.each([
    [FAILURES.fatal, false],
    [FAILURES.outage, true],
  ])('after %s stands in the report: %s', async (failure, isAdvised) => {
    const store = newStore();
    const { generation } = await plan(store, { recipe: tinyRecipe() });
    const { report } = await closeRun(store, {
      run: 'tiny',
      generation,
      ending: 'failed',
      error: 'It broke.',
      failure,
    });
    expect(readFileSync(report, 'utf8').includes('temper retry')).toBe(isAdvised);
  });
});
