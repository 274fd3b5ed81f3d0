/** What RL adds to the warm-up in recipes/calculator.yaml, and whether a run that is killed in mid-episode ends the same. */
import { execFile } from 'node:child_process';
import { mkdir, mkdtemp, readdir, rm, writeFile } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { parseArgs, promisify } from 'node:util';
import { table } from '../cli/table.ts';
import type { Interval, RunResult } from '../core/runs/result.ts';
import { answeredCalls, readTranscript } from '../core/text/transcript.ts';
import { ownProgram } from '../infra/own-modules.ts';
import { rolloutsOf } from '../report/rollouts.ts';
import { FolderStore } from '../store/folder-store.ts';
import { viewRun } from '../store/log/run-view.ts';

const MIN_GAIN = 0.3;
/** The rl stage's first three attempts are killed, each at this call of the calculator. */
const KILLS = [5, 60, 200];
const besideThisFile = (path: string): string => fileURLToPath(new URL(path, import.meta.url));
const percent = (share: number): string => (100 * share).toFixed(1);
const interval = ({ value, low, high }: Interval): string => `${percent(value)} (${percent(low)} to ${percent(high)})`;

async function runRecipe(store: string, flags: string[], env = {}): Promise<RunResult> {
  const { file, execArgv } = ownProgram('cli/main');
  const args = [
    ...execArgv,
    file,
    'run',
    'calculator',
    '--json',
    '--store',
    store,
    '--set',
    'stages.rl.cutOff=graded',
    ...flags,
  ];
  return JSON.parse((await promisify(execFile)(process.execPath, args, { env: { ...process.env, ...env } })).stdout);
}

/** A model's score on the test set, and how its answers divide by whether they used the calculator. */
async function scoreOf(location: string, result: RunResult, model: string) {
  const store = new FolderStore(location);
  const counts = { calling: { answers: 0, correct: 0 }, alone: { answers: 0, correct: 0 } };
  for await (const { response, verdict, sample } of rolloutsOf(store, await viewRun(store, result.id), { model })) {
    if (sample === 'greedy') continue;
    const kind = counts[answeredCalls(readTranscript(response)).length > 0 ? 'calling' : 'alone'];
    kind.answers += 1;
    kind.correct += Number(verdict === 'correct');
  }
  return { pass: result.evaluations.find(({ stage }) => stage === model)!.metrics['pass@1']!, ...counts };
}

async function killedRun(folder: string, flags: string[]): Promise<{ sha256: string; kills: number }> {
  const kills = join(folder, 'kills');
  await mkdir(kills);
  for (const call of KILLS) await writeFile(join(kills, String(call)), '');
  const plugin = ['--plugin', besideThisFile('tools/deadly-calculator.ts')];
  const { model } = await runRecipe(join(folder, 'killed'), [...flags, ...plugin], { TEMPER_BENCH_KILLS: kills });
  return { sha256: model!.sha256, kills: KILLS.length - (await readdir(kills)).length };
}

/** `--seeds 1,2,3`, `--no-kills`, and `--set` as for `temper run`, which also makes it smaller. */
export async function run(args: string[]): Promise<Record<string, unknown>> {
  const options = {
    seeds: { type: 'string', default: '1' },
    'no-kills': { type: 'boolean' },
    set: { type: 'string', multiple: true },
  } as const;
  const { values } = parseArgs({ args, options });
  const flagsOf = (seed: string): string[] => [`seed=${seed}`, ...(values.set ?? [])].flatMap((set) => ['--set', set]);
  const seeds = values.seeds.split(',');
  const folder = await mkdtemp(join(tmpdir(), 'temper-tools-'));
  try {
    const runs = [];
    const rows = [['SEED', 'MODEL', 'PASS@1', 'RIGHT WITH A CALL', 'RIGHT WITHOUT']];
    for (const seed of seeds) {
      const store = join(folder, `seed-${seed}`);
      const result = await runRecipe(store, flagsOf(seed));
      const scores = { distill: await scoreOf(store, result, 'distill'), rl: await scoreOf(store, result, 'rl') };
      for (const [model, { pass, calling, alone }] of Object.entries(scores))
        rows.push([
          seed,
          model,
          interval(pass),
          ...[calling, alone].map((kind) => `${kind.correct} of ${kind.answers}`),
        ]);
      const gain = scores.rl.pass.value - scores.distill.pass.value;
      runs.push({ seed: Number(seed), ...scores, gain, sha256: result.model!.sha256 });
    }
    console.error(table(rows));
    console.error(`Points gained by rl: ${runs.map(({ gain }) => percent(gain)).join(', ')}`);
    const killed = values['no-kills'] ? undefined : await killedRun(folder, flagsOf(seeds[0]!));
    const sameHash = killed && killed.sha256 === runs[0]!.sha256;
    if (killed)
      console.error(`After ${killed.kills} kills in mid-episode, the weights ${sameHash ? 'are the same' : 'DIFFER'}.`);
    const passed = runs.every(({ gain }) => gain >= MIN_GAIN) && (!killed || (sameHash && killed.kills > 0));
    if (!passed) process.exitCode = 1;
    return { runs, kills: killed?.kills, sameHash, passed };
  } finally {
    await rm(folder, { recursive: true, force: true });
  }
}
