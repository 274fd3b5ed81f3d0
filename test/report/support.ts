import { execFile } from 'node:child_process';
import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { closeRun } from '../../activities/close-run.ts';
import { applyOverrides } from '../../core/recipe/overrides.ts';
import { packageRoot } from '../../infra/own-modules.ts';
import { openStore } from '../../store/open-store.ts';
import { temporaryFolder } from '../support/folders.ts';
import { attempt, plan, runInProcess } from '../support/pipeline.ts';

/** What the model learns to write: markup for a browser, and an escape for a terminal. */
export const SAID = '</pre><img>\x1b';
export const MARKUP = '</pre></title><script>document.title="run"</script><img src=x onerror="alert(1)">';

/** Right if the response is the answer. A row can ask for an error, or for a verdict that a clock decided. */
const PLUGIN = `export default { verifiers: [{ name: 'picky', summary: 'test', verify: ({ response, answer, row }) => ({
  verdict: row.broken ? 'error' : response === answer ? 'correct' : 'wrong', reward: Number(response === answer),
  extracted: response, timed: row.slow, reason: ${JSON.stringify(MARKUP)} }) }] };`;

export function writeRows(file, rows) {
  writeFileSync(file, rows.map((row) => JSON.stringify(row)).join('\n'));
  return file;
}

/** A store, and a recipe whose teacher says SAID two times in three, so that RL has something to choose. */
export async function workspace() {
  const root = temporaryFolder();
  const store = await openStore(join(root, 'store'));
  writeFileSync(join(root, 'plugin.mjs'), PLUGIN);
  const options = { allow: [root], plugins: [join(root, 'plugin.mjs')] };
  const train = Array.from({ length: 60 }, (_, i) => ({ prompt: `<b>${i}`, answer: SAID, trace: i % 3 ? SAID : 'no' }));
  const test = Array.from({ length: 24 }, (_, i) => ({
    prompt: `<b>${100 + i}`,
    answer: i < 20 ? SAID : MARKUP,
    slow: i === 21,
    broken: i === 22,
  }));
  const recipe = (set = {}) =>
    applyOverrides(
      {
        name: 'parrot',
        model: { init: { layers: 1, width: 16, heads: 2, context: 48 } },
        engine: { threads: 1 },
        datasets: {
          train: {
            path: writeRows(join(root, 'train.jsonl'), [...train, ...train.slice(0, 7)]),
            columns: { trace: 'trace' },
            verifier: 'picky',
            validation: 0.2,
          },
          test: { path: writeRows(join(root, 'test.jsonl'), test), verifier: 'picky' },
        },
        stages: [
          { kind: 'curate', data: 'train' },
          { kind: 'distill', data: 'train', steps: 50, batchSize: 8, learningRate: 3e-2 },
          { kind: 'rl', data: 'train', steps: 4, prompts: 3, samples: 4, maxTokens: 14, learningRate: 1e-4 },
          { kind: 'extrapolate', factors: [2], samples: 2 },
          { kind: 'evaluate', data: 'test' },
          { kind: 'promote', alias: 'champion' },
        ],
      },
      set,
    );

  /** Runs the command as a user would, in the workspace. */
  const cli = (args, env = {}) =>
    new Promise((resolve) => {
      const all = [join(packageRoot, 'bin/temper.js'), ...args, '--store', store.location];
      execFile(process.execPath, all, { cwd: root, env: { ...process.env, ...env } }, (error, stdout, stderr) =>
        resolve({ code: error?.code ?? 0, stdout, stderr }),
      );
    });

  return {
    root,
    store,
    recipe,
    cli,
    json: async (...args) => {
      const { code, stdout, stderr } = await cli([...args, '--json']);
      if (code !== 0) throw new Error(stderr);
      return JSON.parse(stdout);
    },
    run: (id, given, more = {}) => runInProcess(store, given, { ...options, id, ...more }),
    open: (id, input) => plan(store, input, { ...options, id }),
    attempt: (job, more = {}) => attempt(store, job, { ...options, ...more }),
    close: (job) => closeRun(store, job),
  };
}
