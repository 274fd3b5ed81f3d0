import {
  cpSync,
  existsSync,
  linkSync,
  mkdirSync,
  mkdtempSync,
  readdirSync,
  renameSync,
  rmSync,
  statfsSync,
  writeFileSync,
} from 'node:fs';
import { dirname, join, relative } from 'node:path';
import { expect, inject, vi } from 'vitest';
import { StopRequest } from '../../core/errors.ts';
import { TfjsLearner, TfjsSampler } from '../../engines/tfjs/engine.ts';
import { sha256 } from '../../infra/files.ts';
import { FolderStore } from '../../store/folder-store.ts';
import { viewRun } from '../../store/log/run-view.ts';
import { temporaryFolder } from './folders.ts';
import { runInProcess, tinyRecipe } from './pipeline.ts';

// These tests write tens of thousands of small files, and on a disk most of their time would go in syncing them.
const { bavail = 0, bsize = 0 } = existsSync('/dev/shm') ? statfsSync('/dev/shm') : {};
const inMemory = bavail * bsize > 2 ** 30 ? '/dev/shm' : undefined;

export const newStore = () => new FolderStore(temporaryFolder(inMemory));

/** Keys are never overwritten, so links are as good as copies. */
export function copyOf(store) {
  const copy = newStore();
  for (const entry of readdirSync(store.location, { recursive: true, withFileTypes: true })) {
    if (!entry.isFile()) continue;
    const from = join(entry.parentPath, entry.name);
    const to = join(copy.location, relative(store.location, from));
    mkdirSync(dirname(to), { recursive: true });
    linkSync(from, to);
  }
  return copy;
}

export function overwrite(store, key, body) {
  const file = join(store.location, key);
  rmSync(file, { force: true });
  mkdirSync(dirname(file), { recursive: true });
  writeFileSync(file, body);
}

export const keysOf = async (store, pattern) =>
  (await store.list('runs/')).map(({ key }) => key).filter((key) => pattern.test(key));

export const stageOf = async (store, name, id = 'tiny') =>
  (await viewRun(store, id)).stages.find((stage) => stage.name === name);

/** The folder of the tiny model after its distill stage. Test files share it, so none may change it. */
async function warmModel(warmUp) {
  const folder = join(inject('warmModels'), sha256(JSON.stringify(warmUp)).slice(0, 16));
  if (existsSync(folder)) return folder;
  const [store, unfinished] = [newStore(), mkdtempSync(`${folder}-`)];
  await runInProcess(store, tinyRecipe(warmUp), { until: 'rl' });
  for (const [name, { key }] of Object.entries((await stageOf(store, 'distill')).state.outcome.output.model.files)) {
    cpSync(join(store.location, key), join(unfinished, name));
  }
  try {
    renameSync(unfinished, folder);
  } catch (error) {
    // Another process has trained the same weights meanwhile.
    if (error.code !== 'ENOTEMPTY') throw error;
  }
  return folder;
}

/** Gives recipes that start from a model that is sometimes right, so that a few steps of RL have a gradient. */
export async function warmRecipes(warmUp = {}) {
  const folder = await warmModel(warmUp);
  const short = { model: folder, 'stages.distill.steps': 4, 'stages.distill.learningRate': 1e-3 };
  return { recipe: (set = {}) => tinyRecipe({ ...short, ...set }), allow: [folder] };
}

/** Options that end an attempt at its first progress that `when` accepts, with `seconds` of notice. */
export function stopWhen(when, seconds = 0) {
  const stopper = new AbortController();
  const onProgress = (progress) => when(progress) && stopper.abort(new StopRequest(Date.now() + seconds * 1000));
  return { signal: stopper.signal, onProgress };
}

/** Expects a run to end on a request to stop. An upload that the request interrupts has it as its error's cause. */
export const expectStopped = (run) =>
  expect(run).rejects.toSatisfy((error) => (error.name === 'AbortError' ? error.cause : error) instanceof StopRequest);

export const atStep = (stage, step) => (progress) =>
  progress.stage === stage && progress.doing === 'step' && progress.step === step;

/**
 * Counts the engine's sampling calls and updates during `work`. `before(name, count, earlier)` may throw in place of one.
 * Calls overlap, so it gets the results to come of the earlier ones.
 */
export async function countCalls(work, before = () => {}, classes = { sample: TfjsSampler, step: TfjsLearner }) {
  const calls = { sample: 0, step: 0 };
  const spies = Object.keys(calls).map((name) => {
    const real = classes[name].prototype[name];
    const results = [];
    return vi.spyOn(classes[name].prototype, name).mockImplementation(function (...args) {
      const call = async () => {
        await before(name, results.length, [...results]);
        calls[name] += 1;
        return real.apply(this, args);
      };
      results.push(call());
      return results.at(-1);
    });
  });
  await work().finally(() => spies.map((spy) => spy.mockRestore()));
  return calls;
}
