/** How evaluation scales with workers: two real ones against one, and many simulated ones against one. */
import { parseArgs } from 'node:util';
import { table } from '../cli/table.ts';
import type { Temper } from '../client/index.ts';
import type { RecipeInput } from '../core/recipe/recipe.ts';
import { BASE } from '../core/runs/plan.ts';
import type { Store } from '../store/store.ts';
import { installRuntime } from '../workers/monitoring.ts';
import { withFleet } from './chaos/fleet.ts';
import { withSleepingWorkers } from './fleet/sleeping-workers.ts';
import { stageSpan } from './fleet/stage-span.ts';

const [SAMPLES, SAMPLE_BATCH] = [4, 32];
const SHARDS_PER_WORKER = 10;
const TARGETS = { speedup: 1.7, shareOfLinear: 0.85 };

function evaluation(init: { layers: number; width: number }, shards: number, shardBatches: number): RecipeInput {
  const size = (shards * shardBatches * SAMPLE_BATCH) / SAMPLES;
  const sizes = { samples: SAMPLES, sampleBatch: SAMPLE_BATCH, shardBatches, maxTokens: 64 };
  return {
    model: { init: { ...init, context: 128 } },
    engine: { threads: 1 },
    datasets: { test: { env: 'arithmetic', difficulty: 5, size, split: 'test' } },
    stages: [{ kind: 'evaluate', data: 'test', ...sizes, greedy: false, probe: false }],
  };
}

async function evaluate(
  temper: Temper,
  store: Store,
  recipe: RecipeInput,
): Promise<{ seconds: number; scores: string }> {
  const { id, evaluations } = await (await temper.start(recipe)).result();
  return { seconds: await stageSpan(store, { run: id, stage: 'evaluate' }, BASE), scores: JSON.stringify(evaluations) };
}

function real(workers: number, shards: number): ReturnType<typeof evaluate> {
  return withFleet({ workers }, ({ temper, store }) =>
    evaluate(temper, store, evaluation({ layers: 4, width: 384 }, shards, 4)),
  );
}

function simulated(count: number, seconds: number): ReturnType<typeof evaluate> {
  return withFleet({ workers: 0 }, ({ fleet, temper, store }) =>
    withSleepingWorkers({ address: fleet.address, store, count, seconds }, async () => {
      await fleet.polling(temper, count);
      return evaluate(temper, store, evaluation({ layers: 1, width: 16 }, count * SHARDS_PER_WORKER, 1));
    }),
  );
}

/** `--shards N` for the real workers (default 24); `--workers N` (32) and `--seconds N` (5) for the simulation. */
export async function run(args: string[]): Promise<Record<string, unknown>> {
  const options = { shards: '24', workers: '32', seconds: '5' };
  const flags = Object.entries(options).map(([name, value]) => [name, { type: 'string', default: value }]);
  const given = parseArgs({ args, options: Object.fromEntries(flags) }).values as typeof options;
  const [shards, workers, seconds] = [Number(given.shards), Number(given.workers), Number(given.seconds)];
  installRuntime({ logLevel: 'error' });
  const [one, two] = [await real(1, shards), await real(2, shards)];
  if (one.scores !== two.scores) throw new Error('One worker and two gave different scores.');
  const [alone, many] = [await simulated(1, seconds), await simulated(workers, seconds)];

  const [speedup, shareOfLinear] = [one.seconds / two.seconds, alone.seconds / many.seconds];
  const time = (measured: { seconds: number }): string => measured.seconds.toFixed(1);
  const sleeping = `simulation, ${seconds} s a shard`;
  console.error(
    table([
      ['', 'workers', 'shards', 'seconds', ''],
      ['real, one thread each', '1', String(shards), time(one), ''],
      ['', '2', String(shards), time(two), `${speedup.toFixed(2)} times as fast`],
      [sleeping, '1', String(SHARDS_PER_WORKER), time(alone), ''],
      [
        '',
        String(workers),
        String(workers * SHARDS_PER_WORKER),
        time(many),
        `${Math.round(shareOfLinear * 100)}% of linear`,
      ],
    ]),
  );
  if (speedup < TARGETS.speedup || shareOfLinear < TARGETS.shareOfLinear) process.exitCode = 1;
  return {
    speedup,
    seconds: { one: one.seconds, two: two.seconds },
    simulation: { workers, shareOfLinear, seconds: { one: alone.seconds, many: many.seconds } },
  };
}
