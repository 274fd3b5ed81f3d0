import { existsSync, mkdirSync, rmSync, symlinkSync } from 'node:fs';
import { join } from 'node:path';
import { beforeAll, describe, expect, test, vi } from 'vitest';
import { initSchema } from '../../core/recipe/model-spec.ts';
import { initModel } from '../../models/init.ts';
import { openStore } from '../../store/open-store.ts';
import { cluster, model, retraining, rows, webhookReceiver, write } from '../support/cluster.ts';
import { temporaryFolder } from '../support/folders.ts';
import { plan, runInProcess } from '../support/pipeline.ts';
import { verifyInProcess } from '../support/shortcuts.ts';

verifyInProcess();

const root = temporaryFolder();
const at = (path) => join(root, path);
const SECRET = 'planted-secret';
const OUTSIDE = /outside what this worker may read/;
const good = write(at('allowed/good.jsonl'), rows('a'));
const plugin = write(
  at('allowed/plugin.mjs'),
  `(await import('node:fs')).writeFileSync(${JSON.stringify(at('loaded'))}, ''); export default { verifiers: [] };`,
);
const listener = await webhookReceiver();
// If a refusal ever failed, the request would come here.
for (const name of ['AWS_ENDPOINT_URL', 'HF_ENDPOINT']) vi.stubEnv(name, listener.url);
const store = await openStore(at('store'));
let temper;

function link(target, path) {
  mkdirSync(join(at(path), '..'), { recursive: true });
  symlinkSync(at(target), at(path));
}

beforeAll(async () => {
  for (const file of ['outside/data.jsonl', 'allowed-too/data.jsonl', 'team/secret.json'])
    write(at(file), rows(SECRET));
  for (const folder of ['outside/model', 'allowed/model', 'allowed/linked-model'])
    await initModel(initSchema.parse(model.init), 1, at(folder));
  rmSync(at('allowed/linked-model/config.json'));
  link('outside/model/config.json', 'allowed/linked-model/config.json');
  link('outside/data.jsonl', 'allowed/files/link.jsonl');
  link('outside/missing.jsonl', 'allowed/broken.jsonl');
  link('outside', 'allowed/tree/door');
  link('outside/model', 'allowed/model-link');
  write(at('team/day-1.jsonl'), rows('a'));
  const stages = [{ kind: 'curate', data: 'train' }];
  write(at('recipes/team.json'), JSON.stringify({ datasets: { train: { path: '../team/*.jsonl' } }, stages }));
  ({ temper } = await cluster({ store: store.location, allow: [at('allowed')], recipes: [at('recipes')] }));
});

/** Not with `join`, which would tidy the dots away. */
const escapes = {
  'a path outside': (name) => `${root}/outside/${name}`,
  'two dots': (name) => `${root}/allowed/../outside/${name}`,
  'a linked folder': (name) => `${root}/allowed/tree/door/${name}`,
  'two dots behind what looks like a URL': (name) => `${root}/allowed/x://../tree/door/${name}`,
  'a relative path': (name) => `../../../../../../../..${root}/outside/${name}`,
};
const fields = {
  'datasets.train.path': (way) => way('data.jsonl'),
  'datasets.other': (way) => ({ path: [good, way('data.jsonl')] }),
  model: (way) => way('model'),
  'stages.distill.teacher': (way) => way('model'),
  'datasets.train.verifier': (way) => ['exact', { name: 'sql', folder: way('model') }],
};
const fallback = (way) => ({ alias: 'none', fallback: way('model') });

let runs = 0;
const planned = (set) =>
  plan(store, { recipe: retraining(good), set }, { id: `plan-${runs++}`, allow: [at('allowed')] });

async function expectRefusal(attempt, message) {
  const error = await attempt.then(
    () => new Error('It was accepted.'),
    (thrown) => thrown,
  );
  expect(error.message).toMatch(message);
  expect(error.name === 'InputError' || error.isBadInput).toBe(true);
  expect(error.message).not.toContain(SECRET);
  expect(listener.deliveries).toEqual([]);
  expect(existsSync(at('loaded'))).toBe(false);
}

describe('the plan', () => {
  test('takes what is allowed', async () => {
    const set = { model: at('allowed/model'), 'stages.distill.teacher': at('allowed/model') };
    expect((await planned({ ...set, 'datasets.train.path': at('allowed/g*.jsonl') })).stages).toHaveLength(4);
  });

  describe.each(Object.entries(escapes))('refuses %s', (_name, way) => {
    test.each([...Object.entries(fields), ['model', fallback], ['stages.distill.teacher', fallback]])(
      'in %s',
      (field, value) => expectRefusal(planned({ [field]: value(way) }), OUTSIDE),
    );
  });

  test.each([
    ['a linked file', 'allowed/files/link.jsonl', OUTSIDE],
    ['a broken link, which would tell what exists', 'allowed/broken.jsonl', OUTSIDE],
    ['a folder with a link in it', 'allowed/files', OUTSIDE],
    ['a neighbour whose name starts the same', 'allowed-too/data.jsonl', OUTSIDE],
    ['a glob that starts outside', '*/data.jsonl', OUTSIDE],
    ['a glob that matches a link', 'allowed/files/*.jsonl', OUTSIDE],
    ['a glob through a linked folder', 'allowed/tree/**/*.jsonl', OUTSIDE],
    ['a glob with two dots', 'allowed/{..,x}/outside/*.jsonl', /cannot have "\.\."/],
  ])('refuses as data %s', (_name, path, message) =>
    expectRefusal(planned({ 'datasets.train.path': `${root}/${path}` }), message),
  );

  test.each([
    ['a linked model', { model: at('allowed/model-link') }],
    ['a model with a linked file', { model: at('allowed/linked-model') }],
    ["a link in a verifier's folder", { 'datasets.train.verifier': { name: 'sql', folder: at('allowed/files') } }],
    ["a list of verifier's folders", { 'datasets.train.verifier': { name: 'sql', folder: [at('outside')] } }],
    ['data in a bucket', { 'datasets.train.path': 's3://bucket/data.jsonl' }],
    ['a model in a bucket', { model: 's3://bucket/model' }],
  ])('refuses %s', (_name, set) => expectRefusal(planned(set), OUTSIDE));

  test.each([
    ['plugins', [plugin], /plugins/],
    ['datasets.train.verifier', plugin, /There is no verifier/],
    ['datasets.train', { env: plugin }, /no environment/],
    ['stages.distill.methods', [plugin], /no method/],
  ])('loads no code through %s', (field, value, message) => expectRefusal(planned({ [field]: value }), message));

  test.each([
    ['datasets.train.path', listener.url, /cannot be read. Give a path/],
    ['datasets.train.path', `file://${at('outside/data.jsonl')}`, /cannot be read. Give a path/],
    ['model', listener.url, /is not a hub id/],
    ['stages.distill.teacher', listener.url, /is not a hub id/],
    ['datasets.train.verifier', { name: 'sql', folder: listener.url }, /is an address/],
    ['notify', [listener.url], /notify/],
  ])('takes no address in %s', (field, value, message) => expectRefusal(planned({ [field]: value }), message));

  test('lets no template include a file', () =>
    expectRefusal(planned({ chat: { template: `{% include "${at('outside/data.jsonl')}" %}` } }), /chat\.template/));

  test('checks the paths that a fork brings', async () => {
    await runInProcess(store, retraining(good), { id: 'parent', allow: [at('allowed')], until: 'distill' });
    const input = { fork: { run: 'parent', stage: 'distill', step: 0 } };
    const set = { 'datasets.train.path': at('outside/data.jsonl') };
    await expectRefusal(plan(store, { ...input, set }, { id: 'fork', allow: [at('allowed')] }), OUTSIDE);
  });
});

test.runIf(process.platform === 'linux')("a row's own database cannot be outside the verifier's folder", async () => {
  mkdirSync(at('allowed/databases'));
  const row = { prompt: 'q', sql: 'SELECT 1', database: '../../outside/data.jsonl' };
  const datasets = {
    test: { path: write(at('allowed/sql.jsonl'), [row]), verifier: { name: 'sql', folder: at('allowed/databases') } },
  };
  const recipe = { model, datasets, stages: [{ kind: 'evaluate', data: 'test', maxTokens: 2, cutOff: 'graded' }] };
  await expect(runInProcess(store, recipe, { id: 'sql', allow: [at('allowed')] })).rejects.toThrow(
    /the database .* is outside the folder/,
  );
});

describe.concurrent('sent over Temporal', () => {
  const sent = async (input) => (await temper.submit(`sent-${runs++}`, input)).result();
  const reading = (path) => ({ recipe: retraining(path) });

  test.each([
    ['/etc/passwd', reading('/etc/passwd'), /\/etc\/passwd is outside what this worker may read/],
    ['two dots', reading(escapes['two dots']('data.jsonl')), OUTSIDE],
    ['a link', reading(at('allowed/files/link.jsonl')), OUTSIDE],
    ['a plug-in file', { recipe: retraining(good, { 'datasets.train.verifier': plugin }) }, /There is no verifier/],
    ['a plug-in beside the recipe', { ...reading(good), plugins: [plugin] }, /plugins/],
    ['a path in place of a name', { recipe: at('recipes/team.json') }, /There is no recipe called/],
    ['a made-up state', { carried: { run: 'parent' } }, /Only the workflow itself/],
  ])('%s is refused', (_name, input, message) => expectRefusal(sent(input), message));

  test('a registered recipe reads what it names', async () => {
    expect((await sent({ recipe: 'team' })).stages[0].summary.read).toBe(60);
  });

  test('overrides do not inherit that right', () =>
    expectRefusal(sent({ recipe: 'team', set: { 'datasets.train.path': at('team/secret.json') } }), OUTSIDE));
});
