/** The size of every Temporal history after an rl stage of 10,000 steps, with a sampler and a few lost workers. */
import { setTimeout as sleep } from 'node:timers/promises';
import { parseArgs } from 'node:util';
import { table } from '../cli/table.ts';
import type { RecipeInput } from '../core/recipe/recipe.ts';
import { stageState } from '../store/log/log-state.ts';
import { withFleet } from './chaos/fleet.ts';
import { signalAll } from './chaos/processes.ts';

const LIMITS = { events: 51_200, bytes: 50 * 2 ** 20 };
const PREEMPTIONS = 4;

function recipe(steps: number): RecipeInput {
  const methods = [{ name: 'async-rollout', lag: 1, samplers: 1 }, 'random-reward'];
  return {
    model: { init: { layers: 1, width: 8, heads: 1, context: 32 } },
    datasets: { train: { env: 'arithmetic', size: 32 } },
    stages: [{ kind: 'rl', cutOff: 'graded', data: 'train', steps, prompts: 1, samples: 2, maxTokens: 2, methods }],
  };
}

/** `--steps N` (default 10,000). */
export async function run(args: string[]): Promise<Record<string, unknown>> {
  const steps = Number(parseArgs({ args, options: { steps: { type: 'string', default: '10000' } } }).values.steps);
  return withFleet({ workers: 2 }, async ({ fleet, temper, store }) => {
    const started = await temper.start(recipe(steps));
    for (let done = 0; done < PREEMPTIONS && (await started.status()).running; await sleep(2000)) {
      const { lastStep } = await stageState(store, { run: started.id, stage: 'rl' });
      if (lastStep < (steps * (done + 1)) / (PREEMPTIONS + 1)) continue;
      signalAll(fleet.computeWorkers(), 'SIGTERM');
      done += 1;
    }
    const { summary, interruptions } = (await started.result()).stages.at(-1)!;
    const histories = [];
    for await (const { workflowId, runId, type } of temper.client.workflow.list()) {
      const { historyLength, historySize = 0 } = await temper.client.workflow.getHandle(workflowId, runId).describe();
      histories.push({ type, events: historyLength, bytes: historySize });
    }
    console.error(`${summary.steps} steps, ${interruptions} interruptions`);
    const rows = [...histories, { type: "Temporal's limit", ...LIMITS }];
    console.error(table([['history', 'events', 'bytes'], ...rows.map((row) => Object.values(row).map(String))]));
    const isOver = histories.some(({ events, bytes }) => events > LIMITS.events || bytes > LIMITS.bytes);
    if (isOver || summary.steps !== steps) process.exitCode = 1;
    return { steps: summary.steps, interruptions, histories, limits: LIMITS };
  });
}
