/** The quickstart on the torch engine, under Temporal: once undisturbed, and once with each kind of process killed. */
import { readFileSync } from 'node:fs';
import { setTimeout as sleep } from 'node:timers/promises';
import { parseArgs } from 'node:util';
import { table } from '../cli/table.ts';
import type { EngineSpec } from '../core/recipe/engine-spec.ts';
import type { RunResult } from '../core/runs/result.ts';
import { ensurePython } from '../engines/torch/python.ts';
import { stageState } from '../store/log/log-state.ts';
import { type Fleet, withFleet } from './chaos/fleet.ts';
import { MARK, markedProcesses, signalAll } from './chaos/processes.ts';

type Victim = 'python' | 'stage' | 'worker';

/** Each kill comes once the stage has taken that share of its steps. */
const KILLS: { stage: 'distill' | 'rl'; share: number; victim: Victim }[] = [
  { stage: 'distill', share: 0.2, victim: 'python' },
  { stage: 'distill', share: 0.6, victim: 'stage' },
  { stage: 'rl', share: 0.2, victim: 'worker' },
  { stage: 'rl', share: 0.6, victim: 'python' },
];

const options = {
  device: { type: 'string', default: 'cpu' },
  devices: { type: 'string', default: '1' },
  slots: { type: 'string' },
  short: { type: 'boolean', default: false },
} as const;

/** The process to kill. With several devices, the last Python process is one of the ranks. */
function pidOf(fleet: Fleet, victim: Victim): number {
  const stage = fleet.stageProcess()!;
  if (victim !== 'python') return victim === 'stage' ? stage.pid : stage.parent;
  const variables = readFileSync(`/proc/${stage.pid}/environ`, 'utf8').split('\0');
  const mark = variables.find((line) => line.startsWith(`${MARK}=`))!.slice(MARK.length + 1);
  return markedProcesses(mark).findLast(({ command }) => command.includes('temper_torch'))!.pid;
}

function quickstart(device: string, engine: EngineSpec, steps: Record<'distill' | 'rl', number>, kills: typeof KILLS) {
  return withFleet({ workers: 1, device }, async ({ fleet, temper, store }) => {
    const set = {
      engine,
      'stages.distill.steps': steps.distill,
      'stages.rl.steps': steps.rl,
    };
    const start = performance.now();
    const started = await temper.start('quickstart', { set });
    let ended = false;
    const ending = started.result().finally(() => (ended = true));
    for (const { stage, share, victim } of kills) {
      const stepNow = async () => (await stageState(store, { run: started.id, stage })).lastStep;
      while (!ended && (await stepNow()) < share * steps[stage]) await sleep(200);
      if (ended) break;
      console.error(`Killing the ${victim} process at step ${await stepNow()} of ${stage}`);
      signalAll([pidOf(fleet, victim)], 'SIGKILL');
    }
    return { result: await ending, seconds: (performance.now() - start) / 1000 };
  });
}

function summaryOf({ result, seconds }: { result: RunResult; seconds: number }) {
  return {
    status: result.status,
    seconds,
    interruptions: result.stages.reduce((sum, stage) => sum + stage.interruptions, 0),
    hashes: result.stages.flatMap(({ model }) => model?.sha256 ?? []),
    passAt1: Object.fromEntries(result.evaluations.map(({ stage, metrics }) => [stage, metrics['pass@1']?.value])),
  };
}

export async function run(args: string[]): Promise<Record<string, unknown>> {
  const { values } = parseArgs({ args, options });
  const [devices, steps] = [
    Number(values.devices),
    values.short ? { distill: 100, rl: 15 } : { distill: 1200, rl: 60 },
  ];
  const engine: EngineSpec = { kind: 'torch', devices, ...(values.slots && { slots: Number(values.slots) }) };
  await ensurePython();
  const undisturbed = summaryOf(await quickstart(values.device, engine, steps, []));
  const killed = summaryOf(await quickstart(values.device, engine, steps, KILLS));
  const rows = Object.entries({ undisturbed, killed }).map(([name, { seconds, interruptions, hashes, passAt1 }]) => [
    name,
    seconds.toFixed(0),
    String(interruptions),
    hashes.at(-1)?.slice(0, 12) ?? '',
    Object.entries(passAt1)
      .map(([stage, value]) => `${stage} ${value?.toFixed(3)}`)
      .join(', '),
  ]);
  console.error(table([['', 'SECONDS', 'INTERRUPTIONS', 'LAST MODEL', 'PASS@1'], ...rows]));
  const same = String(undisturbed.hashes) === String(killed.hashes);
  const completed = [undisturbed, killed].every(({ status }) => status === 'completed');
  if (!same || !completed || killed.interruptions < KILLS.length) process.exitCode = 1;
  return { engine, steps, same, undisturbed, killed };
}
