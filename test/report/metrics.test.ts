import { expect, test } from 'vitest';
import { curveChart } from '../../report/charts.ts';
import { bucketsOf } from '../../report/metrics.ts';
import { firstEvent, scalarEvents } from '../../report/tensorboard.ts';

test("an event file has the bytes that TensorBoard's own writer gives", () => {
  // From tensorboard's RecordWriter, given the same two Event messages.
  const expected =
    '1800000000000000a37f4b22090000000065cdcd411a0d627261696e2e4576656e743a32f4eb195e3200000000000000241956ec' +
    '090000c00065cdcd4110ac022a240a100a09726c2f726577617264150000803e0a100a09726c2f6cc3a46e676415000040c06b02' +
    '7bed';
  const step = { stage: 'rl', step: 300, at: '2001-09-09T01:46:41.500Z', metrics: { reward: 0.25, längd: -3 } };
  expect(Buffer.concat([firstEvent('2001-09-09T01:46:40Z'), scalarEvents([step])]).toString('hex')).toBe(expected);
});

test('a curve of 200,000 steps is small, and keeps a spike of one step', () => {
  const steps = Array.from({ length: 200_000 }, (_, i) => ({
    step: i + 1,
    metrics: { loss: i === 77_777 ? 1001 : 1 },
  }));
  const buckets = bucketsOf(steps, 'loss', 200);
  expect(buckets).toHaveLength(200);
  expect(buckets[77]).toEqual({ step: 77_500.5, value: 2, low: 1, high: 1001 });
  expect(curveChart('loss', buckets, []).source.length).toBeLessThan(15_000);
});
