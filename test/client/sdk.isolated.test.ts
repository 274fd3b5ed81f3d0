import { execFileSync } from 'node:child_process';
import { readFileSync, rmSync } from 'node:fs';
import { join } from 'node:path';
import { pathToFileURL } from 'node:url';
import { describe, expect, test } from 'vitest';
import { defineRecipe } from '../../client/index.ts';
import { submissionOf } from '../../client/submission.ts';
import { withUploads } from '../../client/upload.ts';
import { initSchema } from '../../core/recipe/model-spec.ts';
import { ownProgram, packageRoot } from '../../infra/own-modules.ts';
import { initModel } from '../../models/init.ts';
import { recipeJsonSchema } from '../../planning/parse-recipe.ts';
import { openStore } from '../../store/open-store.ts';
import { cli, dataset, distill, model, rows, write } from '../support/cluster.ts';
import { temporaryFolder } from '../support/folders.ts';
import { plan, runInProcess } from '../support/pipeline.ts';

const root = temporaryFolder();
const store = await openStore(join(root, 'store'));

test('importing the SDK loads neither the worker nor any native library', () => {
  const loadedBy = (name) => {
    const { file, execArgv } = ownProgram(name);
    const script = `await import(${JSON.stringify(pathToFileURL(file))});
      const { createRequire } = await import('node:module');
      console.log(Object.keys(createRequire('/').cache).join('\\n'));`;
    return execFileSync(process.execPath, [...execArgv, '--input-type=module', '-e', script], { encoding: 'utf8' });
  };
  const heavy = /@temporalio\/(worker|core-bridge)\/|tensorflow|\.node$/m;
  expect(heavy.exec(loadedBy('client/index'))).toBeNull();
  expect(loadedBy('workers/local')).toMatch(heavy);
});

test('defineRecipe refuses a mistake at once', () => {
  expect(() => defineRecipe({ stages: [{ kind: 'rl', data: 'train', stepz: 3 }] })).toThrow(/stepz.*steps/);
});

test('the JSON Schema is up to date (temper schema > recipes/recipe.schema.json)', () => {
  const shipped = JSON.parse(readFileSync(join(packageRoot, 'recipes/recipe.schema.json'), 'utf8'));
  expect(shipped).toEqual(recipeJsonSchema());
});

test('uploads leave a recipe that needs only the store, and name files by their content', async () => {
  const local = join(root, 'local');
  await initModel(initSchema.parse(model.init), 1, join(local, 'model'));
  write(join(local, 'train/day 1 [a].jsonl'), rows('a', { count: 10 }));
  write(join(local, 'train/more/day 2.jsonl'), rows('a', { from: 10, count: 20 }));
  write(join(local, 'tëst {1}.jsonl'), rows('a', { count: 3 }));
  write(join(local, 'databases/shop/shop.sqlite'), '');
  const file = write(
    join(local, 'recipe.json'),
    JSON.stringify({
      model: 'model',
      datasets: {
        train: dataset('train'),
        test: { path: ['tëst {1}.jsonl', 'train/more/*.jsonl'], verifier: { name: 'sql', folder: 'databases' } },
      },
      stages: [{ ...distill, teacher: './model' }],
    }),
  );
  const uploaded = async () => withUploads((await submissionOf(file)).recipe, { store: store.location });
  const recipe = await uploaded();
  expect(await uploaded()).toEqual(recipe);
  write(join(local, 'train/more/day 2.jsonl'), rows('b'));
  const changed = await uploaded();
  expect(changed.datasets.train.path).not.toBe(recipe.datasets.train.path);
  expect(changed.model).toBe(recipe.model);

  rmSync(local, { recursive: true });
  expect(readFileSync(join(recipe.datasets.test.verifier.folder, 'shop/shop.sqlite'), 'utf8')).toBe('');
  recipe.datasets.test.verifier = 'exact';
  recipe.stages.unshift({ kind: 'curate', data: 'train' }, { kind: 'curate', data: 'test' });
  const { stages } = await runInProcess(store, { ...recipe, stages: recipe.stages.slice(0, 2) }, { id: 'uploaded' });
  expect(stages.map(({ summary }) => summary.read)).toEqual([30, 23]);
  expect((await plan(store, { recipe }, { id: 'taught' })).stages.map(({ name }) => name)).toContain('distill.teacher');
});

describe('plug-ins', () => {
  const folder = join(root, 'plugins');
  const plugins = [join(folder, 'checks.ts'), join(folder, 'stop.mjs')];
  const rule = (reward) => write(join(folder, 'rule.ts'), `export const reward: number = ${reward};`);
  rule(0.25);
  write(
    plugins[0],
    `import {reward} from './rule.ts';
    export default {
      verifiers: [{ name: 'flat', summary: 'Same for all', verify: async () => ({ verdict: 'wrong', reward }) }],
    };`,
  );
  write(
    plugins[1],
    `export default {
      environments: [{ name: 'echo', summary: 'Repeat', generate({ random }) {
        const word = String(random.integer(0, 9999));
        return { prompt: word, answer: word, trace: word };
      } }],
      methods: [{ name: 'stop-early', summary: 'Two steps', hooks: {
        control: async (metrics, { step }, next) => (step === 2 ? { stop: 'enough' } : next(metrics)),
      } }],
    };`,
  );
  const recipe = {
    model,
    datasets: { train: { env: 'echo', size: 8 }, test: { env: 'echo', size: 2, split: 'test', verifier: 'flat' } },
    stages: [
      { ...distill, methods: ['stop-early'] },
      { kind: 'evaluate', data: 'test', models: ['distill'], samples: 1, maxTokens: 2, cutOff: 'graded' },
    ],
  };
  const run = (id) => runInProcess(store, recipe, { id, plugins });
  const statuses = ({ stages }) => stages.map(({ status }) => status);

  test('editing what one imports reruns the stages that used it, and no other', async () => {
    const first = await run('first');
    expect(first.stages[0].summary.steps).toBe(2);
    expect(first.evaluations[0].metrics.reward.value).toBe(0.25);
    expect(statuses(await run('second'))).toEqual(['cached', 'cached']);

    rule(0.75);
    await expect(run('first')).rejects.toThrow(/the plug-in with the verifier flat has changed/);
    const third = await run('third');
    expect(statuses(third)).toEqual(['cached', 'completed']);
    expect(third.evaluations[0].metrics.reward.value).toBe(0.75);
  });

  test('temper methods lists what they define', async () => {
    const { stdout } = await cli(['methods', '--json', ...plugins.flatMap((file) => ['--plugin', file])]);
    expect(Object.fromEntries(JSON.parse(stdout).map(({ name, hooks }) => [name, hooks]))).toMatchObject({
      flat: ['verifier'],
      echo: ['environment', 'verifier'],
      'stop-early': ['control'],
      relex: ['extrapolate'],
      math: ['verifier'],
    });
  });

  test.each([
    ['export default {', /does not load/],
    ['export default 1', /must export lists/],
  ])('%j is refused', async (source, message) => {
    const file = write(join(temporaryFolder(), 'broken.ts'), source);
    await expect(plan(store, { recipe }, { id: 'broken', plugins: [file] })).rejects.toThrow(message);
  });
});
