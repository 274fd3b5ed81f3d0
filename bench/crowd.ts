// Many tiny pipelines, started at the same moment on one server with a few workers. All must finish.
import { parseArgs } from 'node:util';
import { messageOf } from '../core/errors.ts';
import type { RecipeInput } from '../core/recipe/recipe.ts';
import { sum } from '../core/statistics.ts';
import { withFleet } from './chaos/fleet.ts';

/** Far more than a run takes, so that only one that is stuck misses it. */
const SECONDS_PER_RUN = 30;

/** Each has a seed of its own, so that none can take a stage from the cache. */
const recipeOf = (seed: number): RecipeInput => ({
  name: 'crowd',
  seed,
  model: { init: { layers: 1, width: 16, heads: 2, context: 48 } },
  datasets: { train: { env: 'arithmetic', size: 16 } },
  stages: [{ kind: 'distill', data: 'train', steps: 4, batchSize: 4, learningRate: 1e-2 }],
});

export async function run(args: string[]): Promise<Record<string, unknown>> {
  const options = { runs: { type: 'string', default: '100' }, workers: { type: 'string', default: '3' } } as const;
  const { values } = parseArgs({ args, options });
  const [runs, workers] = [Number(values.runs), Number(values.workers)];

  const figures = await withFleet({ workers }, async ({ temper }) => {
    const start = performance.now();
    const elapsed = (): number => (performance.now() - start) / 1000;
    const started = await Promise.all(
      Array.from({ length: runs }, (_, i) => temper.start(recipeOf(i + 1), { id: `crowd-${i + 1}` })),
    );
    const startSeconds = elapsed();
    const ended = await temper.client.withDeadline(Date.now() + 1000 * SECONDS_PER_RUN * (runs + 4), () =>
      Promise.all(
        started.map((pipeline) =>
          pipeline.result().catch((error) => console.error(`${pipeline.id}: ${messageOf(error)}`)),
        ),
      ),
    );
    const completed = ended.flatMap((result) => (result?.status === 'completed' ? result : []));
    const trained = completed.filter(({ stages }) => stages[0]!.status === 'completed');
    return {
      runs,
      workers,
      completed: completed.length,
      distinctModels: new Set(trained.map(({ model }) => model!.sha256)).size,
      interruptions: sum(completed.map(({ stages }) => stages[0]!.interruptions)),
      startSeconds,
      seconds: elapsed(),
    };
  });

  const { completed, distinctModels, interruptions, startSeconds, seconds } = figures;
  console.log(`${runs} pipelines were started within ${startSeconds.toFixed(1)} s, on ${workers} compute workers.`);
  console.log(`${completed} completed in ${seconds.toFixed(0)} s, and trained ${distinctModels} different models.`);
  console.log(`Training was interrupted ${interruptions} times.`);
  const passed = completed === runs && distinctModels === runs;
  if (!passed) process.exitCode = 1;
  return { ...figures, passed };
}
