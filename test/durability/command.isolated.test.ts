import { readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { beforeAll, expect, it } from 'vitest';
import { signalAll } from '../../bench/chaos/processes.ts';
import { temporaryFolder } from '../support/folders.ts';
import { essenceOf, runInProcess } from '../support/pipeline.ts';
import { keysOf, newStore, warmRecipes } from '../support/runs.ts';
import { expectGone, gatePlugin, newGate, temper, until } from './real-processes.ts';

const store = newStore();
let [warm, undisturbed] = [];
const recipe = (set) => warm.recipe({ 'stages.rl.steps': 8, ...set });

function recipeFile(set) {
  const file = join(temporaryFolder(), 'recipe.json');
  writeFileSync(file, JSON.stringify(recipe(set)));
  return file;
}

beforeAll(async () => {
  warm = await warmRecipes();
  await runInProcess(store, recipe(), warm);
  undisturbed = await essenceOf(store);
});

it('temper run ends the same when it is killed again and again and restarted with the same command', async () => {
  const gate = newGate('hold-3', 'hold-6');
  const [runStore, file] = [newStore(), recipeFile(gate.set)];
  const run = () => temper('run', file, '--store', runStore.location, '--plugin', gatePlugin, '--json');
  const wrote = (pattern) => until(async () => (await keysOf(runStore, pattern)).length > 0);
  const killAll = (command) => signalAll(command.family(), 'SIGKILL');
  const kills = [
    [() => wrote(/distill.*step-1/), killAll],
    [() => gate.reached(3), (command) => process.kill(command.pid, 'SIGKILL'), 'hold-3'],
    [() => gate.reached(6), (command) => process.kill(command.pid, 'SIGTERM'), 'hold-6'],
    [() => wrote(/extrapolate\/log/), killAll],
  ];
  for (const [moment, kill, hold] of kills) {
    const command = run();
    await moment();
    kill(command);
    expect((await command.ended).code).not.toBe(0);
    await expectGone(command);
    if (hold) gate.lift(hold);
  }
  const { code, stdout, stderr } = await run().ended;
  expect(code, stderr).toBe(0);
  const result = JSON.parse(stdout);
  expect(await essenceOf(runStore, result.id)).toEqual(undisturbed);
  expect(result.model.sha256).toBe(undisturbed.weights.extrapolate);
  expect(gate.steps()).toEqual([1, 2, 3, 3, 4, 5, 6, 6, 7, 8]);
}, 300_000);

it('temper retry takes a mended plug-in, and samples no earlier step again', async () => {
  const gate = newGate('throw-7');
  const plugin = join(temporaryFolder(), 'plugin.ts');
  const broken = readFileSync(gatePlugin, 'utf8');
  writeFileSync(plugin, broken);
  const flags = ['--store', store.location, '--plugin', plugin, '--json'];
  const file = recipeFile({ ...gate.set, 'durability.maxErrors': 1 });
  const failed = await temper('run', file, '--id', 'mended', ...flags).ended;
  expect([failed.code, JSON.parse(failed.stdout).status]).toEqual([1, 'failed']);
  expect(failed.stderr).toMatch(/The plug-in broke at step 7.*temper retry mended/s);

  writeFileSync(plugin, broken.replace(/.*asked\('throw'\).*/, ''));
  const retried = await temper('retry', 'mended', ...flags).ended;
  expect(retried.code, retried.stderr).toBe(0);
  expect(gate.steps()).toEqual([1, 2, 3, 4, 5, 6, 7, 8]);
  expect(await essenceOf(store, 'mended')).toEqual(undisturbed);
  expect(readFileSync(JSON.parse(retried.stdout).report, 'utf8')).toContain('an edited plug-in');
}, 300_000);

it('temper run refuses a missing file in the plan with exit 2, having trained nothing', async () => {
  const runStore = newStore();
  const file = recipeFile({ 'datasets.test': { path: 'gone.jsonl', verifier: 'exact' } });
  const { code, stdout, stderr } = await temper('run', file, '--store', runStore.location).ended;
  expect([code, stdout]).toEqual([2, '']);
  expect(stderr).toMatch(/datasets\.test.*gone\.jsonl/);
  expect(await keysOf(runStore, /stages/)).toEqual([]);
});
