/** What the terminal and the page both show of a sweep. */
import { describePath, describeValue, type SweepComparison, type SweepScore } from '../core/recipe/sweep.ts';

export interface SweepTable {
  dataset: string;
  /** The grid's paths. */
  paths: string[];
  hasGains: boolean;
  rows: (Partial<SweepScore> & { values: string[]; seeds: string; isBaseline: boolean })[];
}

/** One table for each dataset, with a row for every setting, in the grid's order. */
export function sweepTables({ settings, baseline }: SweepComparison): SweepTable[] {
  const datasets = new Set(settings.flatMap(({ scores }) => scores.map(({ dataset }) => dataset)));
  return [...datasets].map((dataset) => {
    const rows = settings.map(({ set, runs, scores }, index) => {
      const found = scores.find((score) => score.dataset === dataset);
      const scored = found?.score.seeds ?? 0;
      const seeds = scored === runs.length ? String(scored) : `${scored} of ${runs.length}`;
      return { ...found, values: Object.values(set).map(describeValue), seeds, isBaseline: index === baseline };
    });
    const paths = Object.keys(settings[0]!.set).map(describePath);
    return { dataset, paths, hasGains: rows.some(({ gain }) => gain), rows };
  });
}

/** What a reader needs to weigh the numbers. */
export function sweepCaveats({ settings }: SweepComparison): string[] {
  const scores = settings.flatMap((setting) => setting.scores);
  const verdicts = scores.filter(({ verdict }) => verdict).length;
  return [
    scores.some(({ score }) => score.seeds < 2) && 'One seed gives no interval, and no verdict.',
    verdicts > 1 &&
      `Each of the ${verdicts} verdicts has a 1 in 20 chance of finding a difference where there is none.`,
  ].filter((caveat) => caveat !== false);
}
