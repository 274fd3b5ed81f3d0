/** Each strategy against majority vote at equal tokens, on a toy trained with rl-v. `--store` keeps the run and its report. */
import { mkdtemp, rm } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { parseArgs } from 'node:util';
import { strategyTable } from '../cli/results.ts';
import { table } from '../cli/table.ts';
import { connect } from '../client/index.ts';
import { InputError } from '../core/errors.ts';
import type { RecipeInput } from '../core/recipe/recipe.ts';
import type { Evaluation, StrategyScore } from '../core/runs/result.ts';
import { mean } from '../core/statistics.ts';
import { startLocal } from '../workers/local.ts';
import { experiment, writeData } from './test-time/recipe.ts';

const percent = (share: number): string => `${(100 * share).toFixed(1)}%`;
const points = (share: number): string => `${share < 0 ? '' : '+'}${(100 * share).toFixed(1)}`;

async function evaluationsOf(recipe: RecipeInput, store: string, allow: string[]): Promise<Evaluation[]> {
  const cluster = await startLocal({ store, allow, alone: true });
  const temper = await connect(cluster.connection);
  try {
    return (await (await temper.start(recipe)).result()).evaluations;
  } finally {
    await temper.close().then(cluster.stop);
  }
}

/** Averages one strategy, at one number of samples, over the runs. */
function overRuns(runs: StrategyScore[]) {
  const average = (figure: (strategy: StrategyScore) => number): number => mean(runs.map(figure));
  return {
    name: runs[0]!.name,
    samples: runs[0]!.samples,
    tokens: average(({ tokens }) => tokens),
    accuracy: average(({ accuracy }) => accuracy.value),
    votes: average(({ majority }) => majority.samples),
    majority: average(({ majority }) => majority.accuracy.value),
    differences: runs.map(({ difference, verdict }) => ({ ...difference, verdict })),
  };
}

/** `--validation` scores held-out training problems, for choosing settings. */
export async function run(args: string[]): Promise<Record<string, unknown>> {
  const options = {
    runs: { type: 'string', default: '3' },
    problems: { type: 'string', default: '300' },
    validation: { type: 'boolean' },
    store: { type: 'string' },
  } as const;
  const { values } = parseArgs({ args, options });
  const [runs, problems] = [Number(values.runs), Number(values.problems)];
  if (![runs, problems].every((count) => Number.isInteger(count) && count > 0))
    throw new InputError('--runs and --problems take whole numbers above 0.');

  const folder = await mkdtemp(join(tmpdir(), 'temper-test-time-'));
  await writeData(folder);
  const recipe = experiment(runs, folder, values.validation ? 'validation' : problems);
  const evaluations = await evaluationsOf(recipe, values.store ?? join(folder, 'store'), [folder]).finally(() =>
    rm(folder, { recursive: true }),
  );

  for (const evaluation of evaluations) {
    const { 'pass@1': sampled, greedy } = evaluation.metrics;
    console.error(`${evaluation.stage}: pass@1 ${percent(sampled!.value)}, greedy ${percent(greedy!.value)}`);
    console.error(`${strategyTable(evaluation)}\n`);
  }
  const [warm, ...trained] = evaluations;
  const all = trained.map(({ testTime }) => testTime!.strategies);
  const strategies = all[0]!.map((_, i) => overRuns(all.map((scores) => scores[i]!)));
  const lines = strategies.map(({ name, samples, tokens, accuracy, votes, majority, differences }) => [
    name,
    String(samples),
    tokens.toFixed(0),
    percent(accuracy),
    `${percent(majority)} of ${votes.toFixed(1)}`,
    differences.map(({ value, verdict }) => points(value) + (verdict === 'within noise' ? '' : '*')).join(' '),
  ]);
  console.error(`Means over ${runs} rl-v runs. A * marks a difference whose 95% interval leaves out zero.`);
  console.error(table([['STRATEGY', 'SAMPLES', 'TOKENS', 'ACCURACY', 'MAJORITY', 'POINTS, BY RUN'], ...lines]));
  const score = (metric: string): number => mean(trained.map(({ metrics }) => metrics[metric]!.value));
  return {
    runs,
    problems: warm!.problems,
    sampled: score('pass@1'),
    greedy: score('greedy'),
    strategies,
    warm: warm!.testTime,
  };
}
