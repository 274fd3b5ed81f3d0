import { describe, expect, test } from 'vitest';
import { gridOf } from '../../cli/actions/sweep.ts';
import { defaultSweepId, sweepSpecOf } from '../../client/sweep-spec.ts';
import { loadEndpoints } from '../../infra/endpoints/config.ts';
import { withScratch } from '../../infra/scratch.ts';
import { planSweep } from '../../planning/sweep.ts';
import { seedMean, studentT95 } from '../../report/seed-statistics.ts';
import { FolderStore } from '../../store/folder-store.ts';
import { temporaryFolder } from '../support/folders.ts';
import { tinyRecipe } from '../support/pipeline.ts';

const host = { store: new FolderStore(temporaryFolder()), plugins: [], allow: [], recipes: [], webhooks: [] };

async function outlineOf(options, endpoints) {
  const spec = await sweepSpecOf(tinyRecipe(), options);
  return withScratch((scratch) => planSweep({ sweep: 'sweep', spec }, { ...host, scratch, endpoints }));
}

describe('the plan', () => {
  // With no limit on tokens, curation does not read the model, which here differs from seed to seed.
  const plain = { 'stages.curate.steps': ['duplicates'] };
  const mixed = { ...plain, 'stages.curate': { kind: 'curate', data: 'mixed', mix: { train: 1 }, steps: [] } };
  const rates = { 'stages.rl.learningRate': [1e-3, 1e-2] };

  test.each([
    [plain, rates, 'base 3, curate 1, distill 3, rl 6, extrapolate 6, evaluate 6'],
    [plain, { 'stages.evaluate.samples': [2, 4] }, 'base 3, curate 1, distill 3, rl 3, extrapolate 3, evaluate 6'],
    [plain, { 'datasets.train.size': [32, 40] }, 'base 3, curate 2, distill 6, rl 6, extrapolate 6, evaluate 6'],
    [mixed, rates, 'base 3, curate 3, distill 3, rl 6, extrapolate 6, evaluate 6'],
    [{ ...plain, cache: false }, rates, 'base 6, curate 6, distill 6, rl 6, extrapolate 6, evaluate 6'],
  ])('with %j over %j and three seeds needs %s', async (set, grid, expected) => {
    const { stages } = await outlineOf({ set, grid });
    expect(stages.map(({ name, distinct }) => `${name} ${distinct}`).join(', ')).toBe(expected);
  });

  const judged = {
    'datasets.train.verifier': { name: 'tinyv', rule: 'exact' },
    'stages.distill.methods': ['rejection-filter'],
  };
  const teachers = { 'stages.distill.teacher': [null, { endpoint: 'judge' }] };

  test.each([
    ['shares what asks an endpoint with a revision', 1, rates, 1],
    ['does not wait for what asks one without', undefined, rates, 2],
    ['tells a judge from one that teaches too', 1, teachers, 2],
  ])('%s', async (_name, revision, grid, expected) => {
    const endpoints = loadEndpoints({ judge: { url: 'http://127.0.0.1:1', model: 'big', revision } });
    const { stages } = await outlineOf({ set: { ...plain, ...judged }, grid, seeds: 1 }, endpoints);
    expect(stages.find(({ name }) => name === 'distill').distinct).toBe(expected);
  });

  test.each([
    [{ grid: { seed: [1, 2] } }, /sets the seed itself/],
    [{ grid: { 'stages.rl.steps': [2, 2] } }, /given twice/],
    [{ grid: { 'stages.rl.steps': [2, -1] } }, /With rl\.steps=-1/],
    [{ grid: { 'stages.rl.steps': [2, 3] }, seeds: 501 }, /at most 1000 runs/],
    [{ set: { 'stages.evaluate': null } }, /Add an evaluate stage/],
    [{ set: { 'stages.extrapolate': { kind: 'promote', alias: 'best' } } }, /--set stages\.promote=null/],
  ])('refuses %j', async (options, message) => {
    await expect(outlineOf(options)).rejects.toThrow(message);
  });

  test('more seeds or another metric name the same sweep, and another grid does not', async () => {
    const all = [{ grid: rates }, { grid: rates, seeds: 5, metric: 'greedy' }, {}];
    const [a, b, c] = (await Promise.all(all.map((options) => sweepSpecOf(tinyRecipe(), options)))).map(defaultSweepId);
    expect([a === b, a === c]).toEqual([true, false]);
  });
});

test('--grid takes YAML values between commas', () => {
  expect(gridOf(['a.b=1e-3,2', 'methods=[dapo, kl],[]', 'lora=null,{rank: 8}'])).toEqual({
    'a.b': [0.001, 2],
    methods: [['dapo', 'kl'], []],
    lora: [null, { rank: 8 }],
  });
  for (const axes of [['steps'], ['a=1', 'a=2'], ['a=[1']]) expect(() => gridOf(axes)).toThrow(/--grid/);
});

describe('intervals over seeds', () => {
  test.each([
    [1, 12.7062],
    [2, 4.3027],
    [3, 3.1824],
    [4, 2.7764],
    [9, 2.2622],
    [120, 1.9799],
  ])("Student's t with %i degrees of freedom is %f", (freedom, expected) => {
    expect(studentT95(freedom)).toBeCloseTo(expected, 4);
  });

  test('seeds that agree exactly still leave an interval, and one seed leaves none', () => {
    expect(seedMean([0.1, 0.1], 0.05, -1).low).toBeLessThan(0);
    expect(seedMean([0.4, 0.5, 0.6], 0.01, 0).high).toBeCloseTo(0.7484, 4);
    expect(seedMean([0.3, -0.1, -0.2], 0.01, -1).value).toBe(0);
    expect(seedMean([0.4], 0.01, 0)).toEqual({ value: 0.4, seeds: 1 });
  });
});
