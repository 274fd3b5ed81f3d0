/** How soon the quickstart's model trains again after its worker is lost, with a spare worker up. */
import { setTimeout as sleep } from 'node:timers/promises';
import { table } from '../cli/table.ts';
import { durabilitySchema } from '../core/recipe/recipe.ts';
import type { LogState } from '../core/runs/records.ts';
import { stageState } from '../store/log/log-state.ts';
import { type Fleet, withFleet } from './chaos/fleet.ts';

const TRIES = 3;
const SIGNALS = ['SIGTERM', 'SIGKILL'] as const;
/** Long enough for the replacement worker to be polling, and for steps to accumulate since the last checkpoint. */
const SETTLE_MS = 5000;

async function until(state: () => Promise<LogState>, holds: (state: LogState) => boolean): Promise<LogState> {
  for (; ; await sleep(100)) {
    const now = await state();
    if (holds(now)) return now;
    if (now.outcome) throw new Error('The stage ended before the measurement did.');
  }
}

/** From the signal until another worker has journalled a new step. */
async function secondsToTrainAgain(fleet: Fleet, state: () => Promise<LogState>, signal: string): Promise<number> {
  await sleep(SETTLE_MS);
  const before = await state();
  const start = performance.now();
  process.kill(fleet.stageProcess()!.parent, signal);
  const { lastStep } = await until(state, ({ claim }) => claim!.number > before.claim!.number);
  await until(state, (now) => now.lastStep > lastStep);
  return (performance.now() - start) / 1000;
}

export async function run(): Promise<Record<string, unknown>> {
  const seconds: Record<string, number[]> = {};
  await withFleet({ workers: 2 }, async ({ fleet, temper, store }) => {
    const started = await temper.start('quickstart', { set: { 'stages.rl.steps': 2000 } });
    const state = () => stageState(store, { run: started.id, stage: 'rl' });
    await until(state, ({ lastStep }) => lastStep > 0);
    for (const signal of SIGNALS) {
      seconds[signal] = [];
      for (let i = 0; i < TRIES; i++) seconds[signal].push(await secondsToTrainAgain(fleet, state, signal));
    }
  });
  const { heartbeatSeconds } = durabilitySchema.parse({});
  console.error(`Seconds until the next step, with a heartbeat timeout of ${heartbeatSeconds} s`);
  console.error(table(SIGNALS.map((signal) => [signal, ...seconds[signal]!.map((value) => value.toFixed(1))])));
  return { heartbeatSeconds, seconds };
}
