import { join } from 'node:path';
import { beforeAll, describe, expect, test } from 'vitest';
import { judge } from '../../stages/promote/run.ts';
import { aliasLog, currentAlias } from '../../store/log/aliases.ts';
import { openStore } from '../../store/open-store.ts';
import { dataset, distill, model, promote, rows, write } from '../support/cluster.ts';
import { temporaryFolder } from '../support/folders.ts';
import { doFileWorkInline } from '../support/inline-files.ts';
import { attempt, plan, runInProcess } from '../support/pipeline.ts';
import { newStore } from '../support/runs.ts';
import { verifyInProcess } from '../support/shortcuts.ts';

verifyInProcess();
const stopInlining = doFileWorkInline();

const root = temporaryFolder();
const store = newStore();
const options = (id, controls = []) => ({ id, allow: [root], controls });

/** On `main`, the model that says a scores 2/3, b 1/3 and c nothing. On `guard`, only b scores. */
const datasets = {
  main: { path: write(join(root, 'main.jsonl'), [...rows('a'), ...rows('b', { from: 60, count: 30 })]) },
  guard: { path: write(join(root, 'guard.jsonl'), rows('b', { count: 12 })) },
};
const gate = (says, alias, settings = {}) => ({
  model: `run:says-${says}`,
  datasets,
  stages: [{ ...promote, alias, data: 'main', ...settings }],
});

let runs = 0;
async function offer(says, alias, settings, controls) {
  const result = await runInProcess(store, gate(says, alias, settings), options(`gate-${runs++}`, controls));
  return result.stages[0].summary;
}
const holder = async (alias) => (await currentAlias(store, alias)).model.sha256;
const weights = {};

beforeAll(async () => {
  for (const [id, says, seed] of [
    ['a', 'a', 1],
    ['a-too', 'a', 2],
    ['b', 'b', 1],
    ['c', 'c', 1],
  ]) {
    const train = dataset(write(join(root, `${says}.jsonl`), rows(says)));
    const recipe = { seed, model, datasets: { train }, stages: [distill] };
    weights[id] = (await runInProcess(store, recipe, options(`says-${id}`))).model.sha256;
  }
});

describe('the rule', () => {
  const moved = (low, high) => ({
    metric: 'pass@1',
    dataset: 'test',
    difference: { value: (low + high) / 2, low, high },
    verdict: low > 0 ? 'better' : high < 0 ? 'worse' : 'within noise',
  });

  test.each([
    ['better', 0, moved(0.01, 0.1), true, /^better/],
    ['better', 0, moved(0, 0.1), false, /^not shown to be better/],
    ['better', 0.07, moved(0.05, 0.2), false, /must lie above 7$/],
    ['not-worse', 0.02, moved(-0.02, 0.01), true, /^not worse/],
    ['not-worse', 0.02, moved(-0.03, 0.1), false, /^not shown to be as good.*above -2$/],
    ['not-worse', 0.02, moved(-0.2, -0.1), false, /^worse/],
  ])('%s by %d, case %#', (rule, margin, comparison, passed, reason) => {
    expect(judge({ rule, margin }, [comparison])).toEqual({ passed, reason: expect.stringMatching(reason) });
  });
});

test('an alias moves to a better model and to no other', async () => {
  expect(await offer('b', 'best')).toMatchObject({ promoted: true, previous: null, difference: null });
  expect(await offer('c', 'best')).toMatchObject({ promoted: false, reason: expect.stringMatching(/^worse/) });
  expect(await holder('best')).toBe(weights.b);

  const won = await offer('a', 'best');
  expect(won).toMatchObject({ promoted: true, version: 2, previous: { sha256: weights.b } });
  expect(won.difference.value).toBeCloseTo(1 / 3);
  expect(await offer('a', 'best')).toMatchObject({ promoted: false, reason: 'the alias has these weights already' });
  expect(await offer('a-too', 'best')).toMatchObject({ promoted: false, difference: { value: 0 } });
  expect(await holder('best')).toBe(weights.a);

  expect(await offer('a-too', 'best', { rule: 'not-worse', margin: 0.05 })).toMatchObject({ promoted: true });
  expect(await holder('best')).toBe(weights['a-too']);
});

test('the first promotion must beat the model that the run started from, and pass the guards against it', async () => {
  const train = dataset(write(join(root, 'later.jsonl'), rows('a', { from: 100 })));
  const retrained = async (settings, learningRate = distill.learningRate) => {
    const {
      stages: [stage],
      ...recipe
    } = gate('b', 'new', settings);
    const whole = { ...recipe, datasets: { ...datasets, train }, stages: [{ ...distill, learningRate }, stage] };
    return (await runInProcess(store, whole, options(`gate-${runs++}`))).stages[1].summary;
  };
  expect(await retrained({}, 0)).toMatchObject({
    promoted: false,
    reason: expect.stringMatching(/^not better: these/),
  });
  expect(await retrained({ guards: ['guard'] })).toMatchObject({
    promoted: false,
    reason: expect.stringMatching(/^a guard/),
  });
  const won = await retrained();
  expect(won).toMatchObject({ promoted: true, version: 1, previous: null, baseline: { sha256: weights.b } });
  expect(won.scores.map(({ metrics }) => metrics['pass@1'].value)).toEqual([
    expect.closeTo(1 / 3),
    expect.closeTo(2 / 3),
  ]);
});

test('a guard that regresses stops a better model', async () => {
  await offer('b', 'guarded');
  const summary = await offer('a', 'guarded', { guards: ['guard'] });
  expect(summary).toMatchObject({ promoted: false, guards: [{ dataset: 'guard', verdict: 'worse', lost: 12 }] });
  expect(summary.difference.low).toBeGreaterThan(0);
  expect(summary.reason).toMatch(/a guard regressed: pass@1 on guard/);
  expect(await holder('guarded')).toBe(weights.b);
});

describe('while a promotion waits for approval', () => {
  async function waiting(says, alias) {
    const id = `gate-${runs++}`;
    const result = await runInProcess(store, gate(says, alias, { approval: true }), options(id));
    expect(result.status).toBe('waiting');
    let turn = 10;
    return async (...answers) => {
      const controls = answers.map((answer, i) => ({ id: `${turn}-${i}`, stage: 'promote', ...answer }));
      return (await attempt(store, { run: id, stage: 'promote', epoch: [1, turn++], controls })).result.summary;
    };
  }

  test('the alias stays, and the first answer stands', async () => {
    await offer('c', 'asked');
    const answer = await waiting('a', 'asked');
    expect(await holder('asked')).toBe(weights.c);
    const summary = await answer({ kind: 'reject', reason: 'not today' }, { kind: 'approve' });
    expect(summary).toMatchObject({ promoted: false, reason: 'rejected: not today' });
    expect(await holder('asked')).toBe(weights.c);
  });

  test.each([
    ['b', 'a', false],
    ['a', 'b', true],
  ])('and %s is overtaken by %s, it meets the new holder', async (ours, rival, promoted) => {
    const alias = `overtaken-${ours}`;
    await offer('c', alias);
    const answer = await waiting(ours, alias);
    await offer(rival, alias);
    expect(await answer({ kind: 'approve' })).toMatchObject({ promoted, previous: { sha256: weights[rival] } });
    expect(await holder(alias)).toBe(weights.a);
  });
});

test('of runs that race for an alias, each that moves it has beaten the one before', async () => {
  stopInlining();
  // Each alias write waits for the others, so that all three try for version 1.
  let [arrived, release] = [0, undefined];
  const together = new Promise((resolve) => (release = resolve));
  const racing = await openStore(store.location);
  racing.putIfAbsent = async (key, body) => {
    if (key.startsWith('aliases/') && ++arrived === 3) release();
    if (key.startsWith('aliases/')) await together;
    return store.putIfAbsent(key, body);
  };
  const race = (says) => runInProcess(racing, gate(says, 'raced'), options(`race-${says}`));
  const summaries = (await Promise.all(['c', 'b', 'a'].map(race))).map(({ stages }) => stages[0].summary);

  const history = (await aliasLog(store, 'raced').readAll()).map(({ model }) => model.sha256);
  expect(summaries.filter(({ previous }) => previous === null)).toHaveLength(1);
  expect(summaries.filter(({ promoted }) => promoted)).toHaveLength(history.length);
  expect(history).toEqual([weights.c, weights.b, weights.a].filter((sha) => history.includes(sha)));
  expect(history.at(-1)).toBe(weights.a);
});

test('the plan gives the smallest gain that the gate can detect, which more samples lower', async () => {
  const noteFor = async (samples) => {
    const recipe = gate('a', 'any', { temperature: 1, samples });
    return (await plan(store, { recipe }, options(`plan-${samples}`))).notes.join('\n');
  };
  // 2.8 standard errors of a difference between two means of 90 x samples coin flips.
  expect(await noteFor(1)).toMatch(/smallest gain .* about 20\.9 points of pass@1 \(90 problems/);
  expect(await noteFor(4)).toMatch(/about 10\.4 points/);
});
