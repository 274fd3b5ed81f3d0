/** Nothing is reused once its inputs have changed or its weights are damaged, and a move is no change. */
import { appendFileSync, cpSync, mkdirSync, readFileSync, renameSync, writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { describe, expect, it } from 'vitest';
import { seriesOf, sweepIdOf } from '../../client/run-id.ts';
import { sweepSpecOf } from '../../client/sweep-spec.ts';
import { initSchema } from '../../core/recipe/model-spec.ts';
import { isAsPlanned, pluginHash } from '../../infra/plugin-hash.ts';
import { initModel } from '../../models/init.ts';
import { FolderStore } from '../../store/folder-store.ts';
import { aliasLog, resolveModel, rollBackAlias } from '../../store/log/aliases.ts';
import { seal } from '../../store/log/commit-log.ts';
import { withDamageShown } from '../../store/log/damage.ts';
import { removeRuns } from '../../store/log/gc.ts';
import { findRun } from '../../store/log/run-log.ts';
import { viewRun } from '../../store/log/run-view.ts';
import { temporaryFolder } from '../support/folders.ts';
import { doFileWorkInline } from '../support/inline-files.ts';
import { runInProcess, submitInProcess } from '../support/pipeline.ts';
import { verifyInProcess } from '../support/shortcuts.ts';

verifyInProcess();
doFileWorkInline();

const SHAPE = initSchema.parse({ layers: 1, width: 16, heads: 2, context: 48 });
const rows = (from: number): string =>
  Array.from(
    { length: 12 },
    (_, i) => `{"question":"${from}+${i}=","answer":"${from + i}","solution":"It is ${from + i}"}\n`,
  ).join('');

function write(folder: string, name: string, text: string): void {
  mkdirSync(dirname(join(folder, name)), { recursive: true });
  writeFileSync(join(folder, name), text);
}

/** A project folder holds its data, its model and its store. */
function projectAt(folder: string) {
  const store = new FolderStore(join(folder, '.temper'));
  const recipe = {
    name: 'sums',
    model: join(folder, 'model'),
    datasets: { train: { path: join(folder, 'data/*.jsonl'), verifier: 'exact' } },
    stages: [{ kind: 'distill', data: 'train', steps: 1, batchSize: 2 }],
  };
  const run = (options = {}) => runInProcess(store, recipe, { allow: [folder], ...options });
  return { folder, store, recipe, run };
}

async function newProject() {
  const folder = join(temporaryFolder(), 'project');
  write(folder, 'data/a.jsonl', rows(1));
  await initModel(SHAPE, 1, join(folder, 'model'));
  return projectAt(folder);
}

function renamed({ folder }: { folder: string }) {
  renameSync(folder, `${folder}-renamed`);
  return projectAt(`${folder}-renamed`);
}

async function damage(store: FolderStore, ref: string): Promise<void> {
  const file = join(store.location, (await resolveModel(store, ref)).model.files['model.safetensors']!.key);
  const bytes = readFileSync(file);
  bytes[bytes.length - 1]! ^= 1;
  writeFileSync(file, bytes);
}

describe('a renamed project folder', () => {
  it('resumes its run, and again when it is renamed back', async () => {
    const project = await newProject();
    const { id } = await seriesOf(project.store, project);
    await project.run({ id, until: 'base' });
    const moved = renamed(project);
    expect(await seriesOf(moved.store, moved)).toMatchObject({ id, hasMoved: true });
    const result = await moved.run({ id });
    expect(result.status).toBe('completed');
    renameSync(moved.folder, project.folder);
    expect((await viewRun(project.store, id)).close!.report).toBe(result.report.replace(moved.folder, project.folder));
    expect((await project.run({ id })).model).toEqual(result.model);
  });

  it('is followed by retry, which reads no recipe', async () => {
    const project = await newProject();
    await project.run({ until: 'base' });
    const { store, folder } = renamed(project);
    expect((await submitInProcess(store, { retry: true }, { allow: [folder] })).status).toBe('completed');
  });

  it('is followed by fork', async () => {
    const project = await newProject();
    await project.run();
    const { store, folder } = renamed(project);
    const input = { fork: { run: 'tiny', stage: 'distill', step: 0 }, set: { seed: 2 } };
    expect((await submitInProcess(store, input, { id: 'fork', allow: [folder] })).status).toBe('completed');
  });

  it('is another run if its data has changed too', async () => {
    const project = await newProject();
    const { id } = await seriesOf(project.store, project);
    await project.run({ id, until: 'base' });
    const moved = renamed(project);
    write(moved.folder, 'data/a.jsonl', rows(2));
    expect((await seriesOf(moved.store, moved)).id).not.toBe(id);
    await expect(moved.run({ id })).rejects.toThrow(/renamed\/data\/a\.jsonl has changed/);
  });

  it('gives a new run or a sweep the id that a copy elsewhere gets', async () => {
    const project = await newProject();
    cpSync(project.folder, `${project.folder}-copy`, { recursive: true });
    const idsOf = async ({ store, recipe }) => [
      (await seriesOf(store, { recipe })).id,
      await sweepIdOf(store, await sweepSpecOf(recipe, { grid: { 'stages.distill.steps': [1, 2] } })),
    ];
    expect(await idsOf(projectAt(`${project.folder}-copy`))).toEqual(await idsOf(project));
  });
});

describe('a tick of a schedule', () => {
  it("is skipped until the model folder's content changes, or the last run's weights are damaged", async () => {
    const { folder, store, run } = await newProject();
    const tick = async (id: string) => (await run({ id, schedule: 'nightly' })).stages[0].status;
    expect([await tick('1'), await tick('2')]).toEqual(['completed', 'skipped']);
    await initModel(SHAPE, 2, join(folder, 'model'));
    expect([await tick('3'), await tick('4')]).toEqual(['completed', 'skipped']);
    await damage(store, 'run:3');
    expect(await tick('5')).toBe('completed');
  });
});

describe("a verifier's folder", () => {
  const plugin = `export default { verifiers: [{ name: 'keyed', summary: '', verify: () => ({ verdict: 'wrong', reward: 0 }), options: { safeParse: (data) => ({ success: true, data }) } }] };`;

  it('counts with its hidden files, and keeps a stage out of the cache if it changes during the run', async () => {
    const { folder, store, recipe } = await newProject();
    write(folder, 'plugin.mjs', plugin);
    write(folder, 'keys/.answers', 'one');
    const datasets = { train: { ...recipe.datasets.train, verifier: { name: 'keyed', folder: join(folder, 'keys') } } };
    const scoring = {
      ...recipe,
      datasets,
      stages: [{ kind: 'evaluate', data: 'train', samples: 1, maxTokens: 1 }],
    };
    const run = (id: string, onProgress?: () => void) =>
      runInProcess(store, scoring, { id, allow: [folder], plugins: [join(folder, 'plugin.mjs')], onProgress });
    const { warnings } = await run('edited', () => write(folder, 'keys/.answers', 'two'));
    expect(warnings.join()).toMatch(/its verifier's folder has changed/);
    write(folder, 'keys/.answers', 'one');
    expect((await run('first')).stages[0].status).toBe('completed');
    expect((await run('same')).stages[0].status).toBe('cached');
    write(folder, 'keys/.answers', 'three');
    expect((await run('other')).stages[0].status).toBe('completed');
  });
});

describe("a plug-in's hash", () => {
  it('covers its packages, theirs, and its files, wherever they lie', async () => {
    const folder = temporaryFolder();
    write(folder, 'plugin.mjs', "import 'grader'; export default { verifiers: [] };");
    write(folder, 'node_modules/grader/package.json', '{"name":"grader","dependencies":{"inner":"1"}}');
    const edited = ['node_modules/grader/index.js', 'node_modules/inner/index.js', 'key.txt', 'rules/.a'];
    for (const name of edited) write(folder, name, '');
    const hash = (root = folder) => pluginHash(join(root, 'plugin.mjs'), ['key.txt', 'rules']);
    const hashes = [await hash()];
    for (const name of edited) {
      appendFileSync(join(folder, name), '// edited');
      hashes.push(await hash());
    }
    expect(new Set(hashes).size).toBe(5);
    const copy = temporaryFolder();
    cpSync(folder, copy, { recursive: true });
    expect(await hash(copy)).toBe(hashes.at(-1));
    // The first release hashed the source alone.
    expect([isAsPlanned(hashes[0]!.split('+')[0]!, hashes[1]), isAsPlanned(hashes[0]!, hashes[1])]).toEqual([
      true,
      false,
    ]);
    await expect(pluginHash(join(folder, 'plugin.mjs'), ['gone'])).rejects.toThrow(/lists gone in files/);
  });
});

it('a run with damaged weights is not completed, and no alias goes back to them', async () => {
  const { store, run } = await newProject();
  await run();
  for (const [i, ref] of ['run:tiny/distill', 'run:tiny/base'].entries())
    await aliasLog(store, 'best').put(i + 1, seal({ ...(await resolveModel(store, ref)), reason: '' }));
  await damage(store, 'run:tiny');
  expect(await withDamageShown(store, await viewRun(store, 'tiny'))).toMatchObject({
    status: 'failed',
    close: { error: expect.stringMatching(/stage distill is damaged.*does not match its checksum/) },
  });
  await expect(rollBackAlias(store, 'best')).rejects.toThrow(/run:tiny\/distill is damaged/);
  await expect(run()).rejects.toThrow(/stage distill is damaged/);
});

it('no promotion moves an alias onto weights that were damaged while it waited for approval', async () => {
  const { folder, store, recipe } = await newProject();
  const datasets = { train: { ...recipe.datasets.train, validation: 0.25 } };
  const gate = {
    kind: 'promote',
    alias: 'best',
    rule: 'not-worse',
    margin: 1,
    samples: 1,
    maxTokens: 1,
    approval: true,
  };
  const run = (controls = []) =>
    runInProcess(store, { ...recipe, datasets, stages: [...recipe.stages, gate] }, { allow: [folder], controls });
  expect((await run()).status).toBe('waiting');
  await damage(store, 'run:tiny/distill');
  await expect(run([{ id: 1, stage: 'promote', kind: 'approve' }])).rejects.toThrow(/run:tiny\/distill is damaged/);
  expect(await aliasLog(store, 'best').length()).toBe(0);
});

it("a bare run id names no model before the run's last one is made", async () => {
  const { store, run } = await newProject();
  await run({ until: 'distill' });
  await expect(resolveModel(store, 'run:tiny')).rejects.toThrow(/has not finished.*Name a stage.*run:tiny\/base/);
});

it('remove checks every id before it removes any', async () => {
  const { store, run } = await newProject();
  await run();
  await run({ id: 'open', until: 'base' });
  await expect(removeRuns(store, ['tiny', 'typo', 'open'])).rejects.toThrow(
    /no run "typo".*open has not ended.*Nothing was/s,
  );
  expect((await findRun(store, 'tiny'))!.removed).toBe(false);
  await removeRuns(store, ['tiny', 'tiny']);
  expect((await findRun(store, 'tiny'))!.removed).toBe(true);
});
