/** One-line accounts of results, shared by the terminal, the Temporal UI and the report. */
import { formatMean } from './runs/progress.ts';
import type { ExtrapolateSummary, MergeSummary, PromoteSummary, StageResult } from './runs/result.ts';

export function formatBytes(bytes: number): string {
  const power = Math.min(4, Math.floor(Math.log10(Math.max(1, bytes)) / 3));
  return `${(bytes / 1000 ** power).toFixed(power === 0 ? 0 : 1)} ${['B', 'kB', 'MB', 'GB', 'TB'][power]}`;
}

function describeCuration(summary: StageResult['summary']): string {
  const dropped = Object.entries(summary.dropped as Record<string, number>).filter(([, count]) => count > 0);
  const why = dropped.map(([reason, count]) => `${count} ${reason}`).join(', ');
  return `kept ${summary.kept} of ${summary.read}${why && ` (dropped ${why})`}`;
}

function describeTraining(summary: StageResult['summary']): string {
  const { steps, stoppedEarly, keptStep = steps, collapsedAt, reward, loss } = summary;
  const last =
    typeof reward === 'number'
      ? `reward ${formatMean(reward)}`
      : typeof loss === 'number' && `loss ${formatMean(loss)}`;
  return [
    `${steps} steps`,
    last,
    collapsedAt && `collapsed at step ${collapsedAt}`,
    stoppedEarly,
    keptStep !== steps && `kept step ${keptStep}`,
  ]
    .filter(Boolean)
    .join(', ');
}

function describeExtrapolation({ method, chosen, candidates }: ExtrapolateSummary): string {
  const best = candidates.find(({ factor }) => factor === chosen);
  if (!best) return `kept the trained model: no ${method} candidate beat it by more than a standard error`;
  return `took ${method} x${chosen}, ${(best.gain * 100).toFixed(1)} points better on validation`;
}

export function describeStage({ kind, status, summary }: Pick<StageResult, 'kind' | 'status' | 'summary'>): string {
  if (status === 'skipped') return String(summary.skipped ?? '');
  if (kind === 'import') return String(summary.source);
  if (kind === 'curate') return describeCuration(summary);
  if (kind === 'extrapolate') return describeExtrapolation(summary as ExtrapolateSummary);
  if (kind === 'merge') return `${summary.method} merge of ${(summary as MergeSummary).models.join(', ')}`;
  if (kind === 'evaluate')
    return `scored ${(summary.models as string[]).join(', ')} on ${(summary.datasets as string[]).join(', ')}`;
  if (kind !== 'promote') return describeTraining(summary);
  const { promoted, alias, reason } = summary as PromoteSummary;
  return `${promoted ? 'promoted to' : 'not promoted to'} ${alias}: ${reason}`;
}
