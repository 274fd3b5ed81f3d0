/** Formats a sweep's outline and result for the terminal. */
import {
  describeSetting,
  type SeedMean,
  type SweepOutline,
  type SweepResult,
  type SweepSpec,
  seedsOf,
  settingsOf,
} from '../core/recipe/sweep.ts';
import type { Interval } from '../core/runs/result.ts';
import { formatDifference, formatScore } from '../core/runs/scores.ts';
import { plural } from '../report/figures.ts';
import { type SweepTable, sweepCaveats, sweepTables } from '../report/sweep-tables.ts';
import { table } from './table.ts';

/** Formats a mean over seeds, without the interval if there was only one seed. */
function shown(mean: SeedMean | undefined, format: (interval: Interval) => string): string {
  if (!mean) return '';
  const text = format({ low: 0, high: 0, ...mean }).replace(' points', '');
  return mean.low === undefined ? text.replace(/ \[.*/, '') : text;
}

function scoreTable({ dataset, paths, hasGains, rows }: SweepTable, metric: string): string {
  const head = [...paths, 'SEEDS', metric, hasGains && 'GAIN', rows.length > 1 && 'AGAINST THE BASELINE'];
  const body = rows.map(({ values, seeds, score, gain, difference, verdict, unpaired, isBaseline }) => {
    const paired = `${shown(difference, formatDifference)} ${verdict ?? ''}`;
    const against = isBaseline ? 'the baseline' : unpaired ? `not paired: ${unpaired}` : paired;
    return [
      ...values,
      seeds,
      shown(score, formatScore),
      hasGains && shown(gain, formatDifference),
      rows.length > 1 && against,
    ];
  });
  const cells = [head, ...body].map((row) => row.filter((cell) => cell !== false));
  return `On ${dataset}: means over seeds with 95% intervals, and differences in points\n${table(cells)}`;
}

export function describeSweep(result: SweepResult): string {
  const { id, status, metric, settings, failures, warnings, report } = result;
  const runs = settings.flatMap((setting) => setting.runs.map((run) => ({ ...run, set: setting.set })));
  const failed = failures.map(({ id, error }) => {
    const { set, seed } = runs.find((run) => run.id === id)!;
    return `Failed: ${describeSetting(set)}, seed ${seed} (${id})\n  ${error}`;
  });
  const completed = runs.filter((run) => run.status === 'completed').length;
  const rest = status === 'completed' ? '' : '. The same command tries the others again';
  const facts = [
    ['Sweep', `${id} (${completed} of ${plural(runs.length, 'run')} completed${rest})`],
    ['Report', report],
  ];
  const remarks = [...sweepCaveats(result), ...warnings.map((warning) => `Warning: ${warning}`), ...failed];
  const tables = sweepTables(result).map((scores) => scoreTable(scores, metric));
  return [...tables, remarks.join('\n'), table(facts)].filter(Boolean).join('\n\n');
}

export function describeOutline(id: string, { grid, seeds }: SweepSpec, { runs, stages, notes }: SweepOutline): string {
  const settings = settingsOf(grid);
  const size = `${plural(settings.length, 'setting')} x ${plural(seedsOf(seeds).length, 'seed')}`;
  const runRows = runs.map((run) => [
    run.id,
    describeSetting(settings[run.setting]!),
    run.completed ? 'completed' : '',
  ]);
  const stageRows = stages.map(({ name, runs, distinct }) => [name, String(runs), String(distinct)]);
  return [
    `The sweep ${id}: ${size}`,
    table([['RUN', 'SETTING', ''], ...runRows]),
    table([['STAGE', 'IN RUNS', 'COMPUTED AT MOST'], ...stageRows]),
    ...notes,
  ].join('\n\n');
}
