/**
 * Repeats one run under random faults, such as kills, full disks and damaged files, and checks that its results never
 * change.
 */
import { spawnSync } from 'node:child_process';
import { parseArgs } from 'node:util';
import { table } from '../cli/table.ts';
import { sum } from '../core/statistics.ts';
import { engineEnvironment } from '../engines/launch.ts';
import { ownExecArgv, ownModule } from '../infra/own-modules.ts';
import { ensureTemporalCli } from '../infra/toolchain/temporal-cli.ts';
import { ensureSeaweed } from '../test/support/seaweed.ts';
import type { Tally } from './chaos/campaign.ts';
import { faults } from './chaos/faults.ts';

const FAILURES = {
  differing: 'runs with another hash, prompt order or score',
  stuckOrFailed: 'runs that stuck or failed',
  leftoverProcesses: 'leftover processes',
  extraFiles: 'extra files after gc',
} as const;

/** Runs a campaign in a new mount namespace, where it can mount the small disks that it fills without being root. */
function campaign(store: string, count: number, seed: string): Tally {
  const node = [process.execPath, ...ownExecArgv(), ownModule('bench/chaos/campaign'), store, String(count), seed];
  const { status, stdout, error } = spawnSync('unshare', ['--map-root-user', '--mount', ...node], {
    stdio: ['ignore', 'pipe', 'inherit'],
    encoding: 'utf8',
  });
  if (status !== 0) throw new Error(`The campaign on ${store} failed. It needs Linux's unshare. ${error ?? ''}`);
  return JSON.parse(stdout);
}

/** `--faults N` in all (default 200), `--seed N`, and `--store folder` or `s3` for one of them. */
export async function run(args: string[]): Promise<Record<string, unknown>> {
  const options = {
    faults: { type: 'string', default: '200' },
    seed: { type: 'string', default: '1' },
    store: { type: 'string', multiple: true, default: ['folder', 's3'] as string[] },
  } as const;
  const { faults: wanted, seed, store: stores } = parseArgs({ args, options }).values;
  await Promise.all([ensureTemporalCli(), ensureSeaweed(), engineEnvironment({ kind: 'tfjs', threads: 1 }, 'cpu')]);
  const tallies = stores.map((store) => campaign(store, Math.ceil(Number(wanted) / stores.length), seed));

  const row = (label: string, cell: (tally: Tally) => number | undefined): string[] => [
    label,
    ...tallies.map((tally) => String(cell(tally) ?? 0)),
  ];
  const total = (cell: (tally: Tally) => number): number => sum(tallies.map(cell));
  const injected = (tally: Tally): number => sum(Object.values(tally.faults));
  const stages = new Set(tallies.flatMap((tally) => Object.keys(tally.stages)));
  const failures = Object.entries(FAILURES) as [keyof typeof FAILURES, string][];
  console.error(
    table([
      ['', ...stores],
      ...faults.map(({ name }) => row(name, (tally) => tally.faults[name])),
      row('faults in all', injected),
      ...[...stages].map((stage) => row(`  in ${stage}`, (tally) => tally.stages[stage])),
      row('runs', (tally) => tally.runs),
      ...failures.map(([key, label]) => row(label, (tally) => tally[key])),
    ]),
  );
  const totals = Object.fromEntries(failures.map(([key]) => [key, total((tally) => tally[key])]));
  if (sum(Object.values(totals)) > 0) process.exitCode = 1;
  return {
    faults: total(injected),
    ...totals,
    stores: Object.fromEntries(stores.map((store, i) => [store, tallies[i]])),
  };
}
