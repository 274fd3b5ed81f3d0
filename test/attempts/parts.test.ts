import { setImmediate } from 'node:timers/promises';
import { expect, it, onTestFinished, vi } from 'vitest';
import { Parts } from '../../attempts/parts.ts';
import { Claim } from '../../store/log/claim.ts';
import { newStore } from '../support/runs.ts';

/** The keys that are committed once a stage's `turn`th attempt has done these pieces, each in its milliseconds. */
async function committedIn(turn, pieces) {
  const store = newStore();
  let [claim, now] = [undefined, 0];
  for (let i = 1; i <= turn; i++) {
    const event = { type: 'claim', epoch: [1, i], cause: 'lost' };
    claim = await Claim.take(store, { run: 'tiny', stage: 'rl' }, event);
  }
  const clock = vi.spyOn(performance, 'now').mockImplementation(() => now);
  onTestFinished(() => clock.mockRestore());
  const parts = new Parts(claim);
  for (const [key, milliseconds] of Object.entries(pieces)) await parts.once(key, async () => (now += milliseconds));
  return claim.state.parts.map(({ keys }) => keys);
}

it('a first attempt commits after two seconds of work', async () => {
  const pieces = { explained: 500, 'sample 1': 1000, 'sample 2': 1000, 'sample 3': 1000 };
  expect(await committedIn(1, pieces)).toEqual([['explained', 'sample 1', 'sample 2']]);
});

it('a later attempt commits at once, and then at doubling intervals', async () => {
  const pieces = Object.fromEntries([1, 2, 3, 4, 5, 6, 7, 8, 9].map((i) => [`sample ${i}`, 125]));
  expect((await committedIn(2, pieces)).map((keys) => keys.length)).toEqual([1, 1, 2, 4]);
});

it('a later attempt commits its first batch, also after other work that took longer', async () => {
  const pieces = { explained: 500, 'sample 1': 125, 'sample 2': 125 };
  expect(await committedIn(2, pieces)).toEqual([['explained'], ['sample 1']]);
});

it('commits answers that end together in one part, and a later one while the longest still decodes', async () => {
  const event = { type: 'claim', epoch: [1, 1], cause: 'start' };
  const claim = await Claim.take(newStore(), { run: 'tiny', stage: 'rl' }, event);
  vi.useFakeTimers({ toFake: ['setTimeout', 'performance'] });
  onTestFinished(() => vi.useRealTimers());
  const parts = new Parts(claim);
  const answer = (key, ms) => parts.once(key, () => new Promise((resolve) => setTimeout(resolve, ms, key)));
  const answers = Object.entries({ a: 5000, b: 5000, c: 5500, longest: 60_000 }).map((entry) => answer(...entry));
  const committed = () => claim.state.parts.map(({ keys }) => keys);
  await setImmediate();
  vi.advanceTimersByTime(5000);
  await Promise.all(answers.slice(0, 2));
  expect(committed()).toEqual([['a', 'b']]);
  vi.advanceTimersByTime(500);
  await answers[2];
  vi.advanceTimersByTime(2000);
  await vi.waitFor(() => expect(committed()).toEqual([['a', 'b'], ['c']]));
});
