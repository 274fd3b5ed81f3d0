/** The recipe smol-sums beside a random-reward control. `--store` keeps the runs, and `--set` goes to both. */
import { execFileSync } from 'node:child_process';
import { mkdtemp, rm } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { parseArgs } from 'node:util';
import { table } from '../cli/table.ts';
import type { AnsweredProblem } from '../core/runs/result.ts';
import { formatDifference, formatScore, metricInterval, pairedDifferences } from '../core/runs/scores.ts';
import { pairedInterval, sum } from '../core/statistics.ts';
import { packageRoot } from '../infra/own-modules.ts';
import { readJsonBlob } from '../store/blobs.ts';
import { stageState } from '../store/log/log-state.ts';
import { openStore } from '../store/open-store.ts';

const WELL_FORMED = /^\d+ \d+ #### \d+$/;
const CONTROL = [
  'stages.rl.methods=[random-reward]',
  'stages.extrapolate=null',
  'stages.evaluate.models=[distill, rl]',
  'stages.evaluate.greedy=false',
];

/** Runs or resumes the recipe, and gives the test answers of the warmed-up model and of RL's. */
async function answersOf(location: string, id: string, set: string[]): Promise<AnsweredProblem[][]> {
  const flags = ['--store', location, '--id', id, ...set.flatMap((override) => ['--set', override])];
  execFileSync(process.execPath, [join(packageRoot, 'bin/temper.js'), 'run', 'smol-sums', ...flags], {
    stdio: [0, 2, 2],
  });
  const store = await openStore(location);
  const { answers } = (await stageState(store, { run: id, stage: 'evaluate' })).outcome!.output;
  const blobs = ['distill', 'rl'].map((name) => answers!.find(({ stage }) => stage === name)!.blob);
  return Promise.all(blobs.map((blob) => readJsonBlob<AnsweredProblem[]>(store, blob)));
}

/** Keeps the answers that are complete and in the trained format, on the problems where both models gave one. */
function wellFormed(sides: AnsweredProblem[][]): AnsweredProblem[][] {
  const kept = sides.map((problems) =>
    problems.map((problem) => ({
      ...problem,
      samples: problem.samples.filter(({ text, cutOff }) => !cutOff && WELL_FORMED.test(text)),
    })),
  );
  return kept.map((problems) => problems.filter((_problem, i) => kept.every((side) => side[i]!.samples.length > 0)));
}

export async function run(args: string[]): Promise<Record<string, unknown>> {
  const options = { store: { type: 'string' }, set: { type: 'string', multiple: true } } as const;
  const { store, set = [] } = parseArgs({ args, options }).values;
  const location = store ?? (await mkdtemp(join(tmpdir(), 'temper-real-')));
  const [real, control] = [
    await answersOf(location, 'real', set),
    await answersOf(location, 'control', [...set, ...CONTROL]),
  ];
  if (!store) await rm(location, { recursive: true });

  const cases = [
    ['sampled', real, 'pass@1'],
    ['well-formed and uncut', wellFormed(real), 'pass@1'],
    ['greedy', real, 'greedy'],
    ['random reward', control, 'pass@1'],
  ] as const;
  const figures = cases.map(([name, [before, after], metric]) => ({
    name,
    answers: [before!, after!].map((side) =>
      sum(side.map(({ samples }) => (metric === 'greedy' ? 1 : samples.length))),
    ),
    warmedUp: metricInterval(before!, metric),
    afterRl: metricInterval(after!, metric),
    gain: pairedInterval(pairedDifferences(before!, after!, metric)),
  }));
  const rows = figures.map(({ name, answers, warmedUp, afterRl, gain }) => [
    name,
    answers.join(', '),
    formatScore(warmedUp),
    formatScore(afterRl),
    formatDifference(gain),
  ]);
  console.error(`\n${table([['', 'ANSWERS', 'WARMED UP', 'AFTER RL', 'GAIN'], ...rows])}`);
  return { figures };
}
