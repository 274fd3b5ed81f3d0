import { rmSync } from 'node:fs';
import { join } from 'node:path';
import { setImmediate } from 'node:timers/promises';
import { beforeAll, describe, expect, it, onTestFinished, vi } from 'vitest';
import { Parts } from '../../attempts/parts.ts';
import { FencedError, StopRequest, SupersededError } from '../../core/errors.ts';
import { collectGarbage } from '../../store/log/gc.ts';
import { VerifierPool } from '../../verifiers/pool.ts';
import { doFileWorkInline } from '../support/inline-files.ts';
import { attempt, essenceOf, plan, runInProcess } from '../support/pipeline.ts';
import {
  atStep,
  copyOf,
  countCalls,
  keysOf,
  newStore,
  overwrite,
  stageOf,
  stopWhen,
  warmRecipes,
} from '../support/runs.ts';
import { drawOneReport, verifyInProcess } from '../support/shortcuts.ts';

verifyInProcess();
drawOneReport();
const stopInlining = doFileWorkInline();

const STEPS = 8;
let [warm, recipe, undisturbed, beforeRl, atStepFive] = [];
const run = (store, options) => runInProcess(store, recipe, { ...warm, ...options });
const interrupt = (store, options) => expect(run(store, options)).rejects.toThrow(StopRequest);

beforeAll(async () => {
  warm = await warmRecipes();
  const sizes = { 'stages.rl.steps': STEPS, 'stages.rl.sampleBatch': 16, 'stages.evaluate.sampleBatch': 4 };
  recipe = warm.recipe({ ...sizes, 'durability.checkpointSeconds': 0, cache: false });
  const whole = newStore();
  await run(whole);
  undisturbed = await essenceOf(whole);
  beforeRl = newStore();
  await run(beforeRl, { until: 'rl' });
  atStepFive = copyOf(beforeRl);
  await interrupt(atStepFive, stopWhen(atStep('rl', 5), 60));
});

describe('damaged files', () => {
  const damages = {
    flipped: async (store, key) => {
      const body = Buffer.from(await store.get(key));
      body[body.length - 2] ^= 1;
      overwrite(store, key, body);
    },
    missing: (store, key) => rmSync(join(store.location, key)),
  };

  it('keeps the last two checkpoints and no others', async () => {
    const steps = (await keysOf(atStepFive, /rl\/.*checkpoint-\d+-weights/)).map((key) => /point-(\d+)/.exec(key)[1]);
    expect(steps.sort()).toEqual(['4', '5']);
    expect(await keysOf(atStepFive, /distill\/.*checkpoint/)).toEqual([]);
  });

  it.each([
    ['flipped', /checkpoint-5-weights/, 'checkpoint of step 5', 1],
    ['missing', /checkpoint-5-optimizer/, 'checkpoint of step 5', 1],
    ['flipped', /checkpoint-5-state/, 'checkpoint of step 5', 1],
    ['missing', /checkpoint-\d-weights/, 'checkpoint of step 4', 5],
    ['flipped', /snapshot-2/, 'snapshot of step 2', STEPS],
  ])('%s %s: replays from what is intact, and samples nothing again', async (how, files, warning, replayed) => {
    const store = copyOf(atStepFive);
    for (const key of await keysOf(store, files)) await damages[how](store, key);
    const calls = await countCalls(() => run(store, { until: 'extrapolate' }));
    expect(calls.step).toBe(STEPS - 5 + replayed);
    expect(calls.sample).toBe((STEPS - 5) * 4);
    expect((await run(store)).warnings.join()).toContain(`${warning} was damaged`);
    expect(await essenceOf(store)).toEqual(undisturbed);
  });

  it('still has the journal when the replay from the start is itself interrupted', async () => {
    const store = copyOf(atStepFive);
    for (const key of await keysOf(store, /checkpoint-\d-weights/)) await damages.missing(store, key);
    await interrupt(
      store,
      stopWhen(({ doing, step }) => doing === 'replaying' && step === 2, 60),
    );
    expect((await countCalls(() => run(store, { until: 'extrapolate' }))).sample).toBe((STEPS - 5) * 4);
    await run(store);
    expect(await essenceOf(store)).toEqual(undisturbed);
  });

  it('collects a step again when its journal entry is damaged too', async () => {
    const store = copyOf(atStepFive);
    for (const key of await keysOf(store, /rl\/.*(checkpoint-5-weights|step-5)/)) await damages.flipped(store, key);
    await run(store);
    expect(await essenceOf(store)).toEqual(undisturbed);
  });

  it("names the file when a finished stage's weights are damaged", async () => {
    const store = copyOf(beforeRl);
    const [key] = await keysOf(store, /distill\/.*trained/);
    await damages.flipped(store, key);
    await expect(run(store)).rejects.toThrow(`${key} does not match its checksum`);
  });
});

describe('frequent preemption', () => {
  it('finishes when no attempt lasts for a whole step or a whole evaluation, and samples nothing twice', async () => {
    const whole = await countCalls(() => run(copyOf(beforeRl)));
    const store = copyOf(beforeRl);
    const { generation } = await plan(store, { recipe }, warm);
    const commits = vi.spyOn(Parts.prototype, 'commit');
    onTestFinished(() => commits.mockRestore());
    let [turn, sampled] = [0, 0];
    for (const stage of ['rl', 'extrapolate', 'evaluate']) {
      for (let end; end === undefined; ) {
        // Killed early in its second batch: no notice, and nothing is written afterwards.
        const doomed = new store.constructor(store.location);
        const job = { run: 'tiny', stage, epoch: [generation, ++turn], cause: 'lost' };
        const die = async (earlier) => {
          await Promise.all(earlier);
          // The first batch's commit begins in the next turn of the event loop.
          await setImmediate().then(setImmediate);
          await Promise.allSettled(commits.mock.results.map(({ value }) => value));
          doomed.putIfAbsent = doomed.putFile = doomed.delete = () => Promise.reject(new Error('Killed'));
          throw new Error('Killed');
        };
        const calls = await countCalls(
          async () => {
            end = await attempt(doomed, job).catch((error) => void expect(error.message).toBe('Killed'));
          },
          (name, count, earlier) => name === 'sample' && count >= 1 && die(earlier),
        );
        sampled += calls.sample;
      }
    }
    expect(turn).toBeGreaterThan(3 * STEPS);
    // A stage's first attempt does not know yet that preemptions are frequent.
    expect(sampled).toBeLessThanOrEqual(whole.sample + 3);
    expect(await essenceOf(store)).toEqual(undisturbed);
  });

  it('gets through a step whose verdicts take longer than any attempt', async () => {
    const [store, real] = [copyOf(atStepFive), VerifierPool.prototype.verify];
    let [checked, attempts, left] = [0, 0, 0];
    const slow = vi.spyOn(VerifierPool.prototype, 'verify').mockImplementation(function (spec, cases) {
      if (left-- === 0) throw new Error('Killed');
      checked += cases.length;
      return real.call(this, spec, cases);
    });
    for (; (await stageOf(store, 'rl')).state.lastStep < 6; attempts++) {
      left = 1;
      await expect(run(store)).rejects.toThrow('Killed');
    }
    slow.mockRestore();
    expect(attempts).toBeGreaterThan(3);
    expect(checked).toBeLessThanOrEqual(64 + 16);
    await run(store);
    expect(await essenceOf(store)).toEqual(undisturbed);
  });

  it('fails a stage that keeps dying with no progress, but not one that is only preempted', async () => {
    const attempts = async (cause, count) => {
      const store = copyOf(atStepFive);
      const { generation } = await plan(store, { recipe }, warm);
      const errors = [];
      for (let turn = 1; turn <= count; turn++) {
        const job = { run: 'tiny', stage: 'rl', epoch: [generation, turn], cause };
        await attempt(store, job, { signal: AbortSignal.abort(new StopRequest(0)) }).catch((e) => errors.push(e));
      }
      return errors.at(-1);
    };
    expect((await attempts('lost', 11)).message).toMatch(/died 10 times in a row with no progress.*microBatch/);
    expect((await attempts('preempted', 12)).cause).toBeInstanceOf(StopRequest);
  });
});

describe('fencing', () => {
  beforeAll(stopInlining);

  /** Holds an attempt at its first write that matches, as a frozen machine would, until it is thawed. */
  function freezing(store, pattern) {
    const zombie = new store.constructor(store.location);
    let [thaw, onFrozen] = [];
    const [thawed, frozen] = [new Promise((r) => (thaw = r)), new Promise((r) => (onFrozen = r))];
    for (const name of ['putIfAbsent', 'putFile', 'delete']) {
      zombie[name] = async (key, ...rest) => {
        if (pattern.test(`${name} ${key} ${rest[0]}`)) {
          onFrozen();
          await thawed;
        }
        return store[name](key, ...rest);
      };
    }
    return { zombie, frozen, thaw };
  }

  it.each([
    ['committing a step', /"type":"step","step":7/],
    ['storing a checkpoint', /putFile .*checkpoint-6/],
    ['deleting an old checkpoint', /delete .*checkpoint-4/],
    ['committing its result', /"type":"result"/],
  ])('a worker that froze while %s does no harm when it thaws', async (_doing, pattern) => {
    const store = copyOf(atStepFive);
    const { generation } = await plan(store, { recipe }, warm);
    const job = (turn) => ({ run: 'tiny', stage: 'rl', epoch: [generation, turn] });
    const { zombie, frozen, thaw } = freezing(store, pattern);
    const first = attempt(zombie, job(1)).catch((error) => error);
    await frozen;
    await attempt(store, job(2));
    await collectGarbage(store);
    const records = await keysOf(store, /rl\/log/);
    thaw();
    expect(await first).toBeInstanceOf(FencedError);
    expect(await keysOf(store, /rl\/log/)).toEqual(records);
    await run(store);
    expect(await essenceOf(store)).toEqual(undisturbed);
  });

  it('refuses an attempt that arrives after a later one, or after the run was started again', async () => {
    const store = copyOf(atStepFive);
    const { generation } = await plan(store, { recipe }, warm);
    const job = (turn) => ({ run: 'tiny', stage: 'rl', epoch: [generation, turn] });
    await expect(attempt(store, job(5), stopWhen(atStep('rl', 6)))).rejects.toThrow(StopRequest);
    await expect(attempt(store, job(4))).rejects.toThrow(FencedError);
    await plan(store, { recipe }, warm);
    await expect(attempt(store, job(6))).rejects.toThrow(SupersededError);
  });

  it('trains nothing when only the news of the result was lost', async () => {
    const store = copyOf(atStepFive);
    const first = await run(store);
    expect(await countCalls(() => run(store))).toEqual({ sample: 0, step: 0 });
    expect((await stageOf(store, 'rl')).state.interruptions).toBe(1);
    expect((await run(store)).model).toEqual(first.model);
  });
});

it('gives the same run with gc going round beside it', async () => {
  stopInlining();
  const store = newStore();
  let [running, rounds] = [true, 0];
  const collecting = (async () => {
    for (; running; rounds++) await collectGarbage(store);
  })();
  await interrupt(store, stopWhen(atStep('rl', 3)));
  await run(store).finally(() => (running = false));
  await collecting;
  expect(rounds).toBeGreaterThan(3);
  expect(await essenceOf(store)).toEqual(undisturbed);
});
