/** The speed, memory and recall of curation, on a synthetic corpus with known duplicates and leaked test problems. */
import { execFile } from 'node:child_process';
import { mkdtemp, rm } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { parseArgs, promisify } from 'node:util';
import { ownExecArgv, ownModule } from '../infra/own-modules.ts';
import { writeCorpus } from './curate/corpus.ts';

interface Figures {
  rows: number;
  threshold: number;
  seconds: number;
  cpuSeconds: number;
  peakMegabytes: number;
  planted: Record<string, number>;
  meanSimilarity: Record<string, number>;
  /** The share of each planted kind that was dropped. */
  found: Record<string, number>;
}

async function measure(rows: number, threshold: number): Promise<Figures> {
  const folder = await mkdtemp(join(tmpdir(), 'temper-bench-'));
  try {
    console.error(`Curating ${rows} rows at threshold ${threshold}`);
    const corpus = await writeCorpus(folder, rows);
    const args = [...ownExecArgv(), ownModule('bench/curate/measure'), folder, String(threshold)];
    const { droppedByKind, ...figures } = JSON.parse((await promisify(execFile)(process.execPath, args)).stdout);
    const found = Object.entries(corpus.planted).map(([kind, count]) => [kind, (droppedByKind[kind] ?? 0) / count]);
    return { rows, threshold, ...figures, ...corpus, found: Object.fromEntries(found) };
  } finally {
    await rm(folder, { recursive: true, force: true });
  }
}

function printTable(runs: Figures[]): void {
  const line = (label: string, cell: (run: Figures) => string | number): void =>
    console.error(label.padEnd(26) + runs.map((run) => String(cell(run)).padStart(12)).join(''));
  line('rows', ({ rows }) => rows);
  line('threshold', ({ threshold }) => threshold);
  line('seconds', ({ seconds }) => seconds.toFixed(1));
  line('CPU seconds', ({ cpuSeconds }) => cpuSeconds.toFixed(1));
  line('peak memory, MB', ({ peakMegabytes }) => peakMegabytes.toFixed(0));
  for (const kind of Object.keys(runs[0]!.found)) {
    line(`dropped: ${kind}`, ({ found }) => `${(100 * found[kind]!).toFixed(2)}%`);
  }
}

/** The default steps on a corpus with planted rows, and on a tenth of it. `--rows N` sets the size. */
export async function run(args: string[]): Promise<Record<string, unknown>> {
  const rows = Number(parseArgs({ args, options: { rows: { type: 'string', default: '1000000' } } }).values.rows);
  if (!Number.isInteger(rows / 1000) || rows < 1000) throw new Error('--rows must be a multiple of 1000.');
  const tenth = await measure(rows / 10, 0.8);
  const whole = await measure(rows, 0.8);
  const loose = await measure(rows / 10, 0.7);
  printTable([tenth, whole, loose]);
  const timeRatio = whole.seconds / tenth.seconds;
  console.error(`Ten times the rows take ${timeRatio.toFixed(1)} times as long.`);
  const targets = {
    underFiveMinutes: whole.seconds < 300,
    underMemoryLimit: whole.peakMegabytes < 1500,
    scalesLinearly: timeRatio <= 12,
    findsEveryTestProblem: whole.found['test problem'] === 1,
    findsNearDuplicates: whole.found['near 0.9']! >= 0.99,
    keepsDifferentProblems: whole.found.clean === 0 && whole.found['other numbers'] === 0,
  };
  const missed = Object.entries(targets).flatMap(([target, isMet]) => (isMet ? [] : [target]));
  if (missed.length > 0) {
    console.error(`Missed: ${missed.join(', ')}`);
    process.exitCode = 1;
  }
  return { tenth, whole, loose, timeRatio, targets };
}
