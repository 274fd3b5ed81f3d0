/** The two stages that choose a model on held-out problems: extrapolate and promote. */
import type { ExtrapolateSummary, PromoteSummary } from '../../core/result.ts';
import type { StageView } from '../../infra/log/run-view.ts';
import { scoreCurveChart } from '../charts.ts';
import { count, difference, percent, plural, points, score, verdictBadge } from '../figures.ts';
import { badge, figure, type Html, html, note, table } from '../html.ts';

export function extrapolationCurve({ name, settings, state }: StageView): Html | undefined {
  if (settings.kind !== 'extrapolate' || !state.outcome) return undefined;
  const summary = state.outcome.output.summary as ExtrapolateSummary;
  const { method, dataset, problems, trained, candidates, chosen, explained } = summary;
  const curve = [trained, ...candidates].map(({ step, score }) => ({ x: step, ...score })).sort((a, b) => a.x - b.x);
  const keptStep = candidates.find(({ factor }) => factor === chosen)?.step ?? trained.step;
  const kept = badge('kept', 'good');
  const rows = [
    [html`trained ${chosen === null && kept}`, count(trained.step), score(trained.score), ''],
    ...candidates.map((candidate) => [
      html`×${candidate.factor} ${candidate.factor === chosen && kept}`,
      count(candidate.step),
      score(candidate.score),
      html`<b>${points(candidate.gain)}</b> <small>± ${(100 * candidate.standardError).toFixed(1)}</small>`,
    ]),
  ];
  const chart = candidates.length > 0 && scoreCurveChart('step', [{ name, points: curve }], keptStep);
  const fit = explained === undefined ? '' : ` One direction per tensor explains ${percent(explained)} of the change.`;
  return html`<h3>${name} <small>${method}, chosen on ${plural(problems, 'held-out problem')} of ${dataset}</small></h3>
<div class="pair">${chart && figure('pass@1 of the predicted weights', chart)}<div>${table(['Model', 'Step', 'pass@1', 'Gain'], rows)}
${note(`A candidate is kept only if its paired gain is above its standard error (±).${fit}`)}</div></div>`;
}

export function promotionDecision({ name, settings, state }: StageView): Html | undefined {
  if (settings.kind !== 'promote' || !state.outcome) return undefined;
  const summary = state.outcome.output.summary as PromoteSummary;
  const { promoted, alias, reason, previous, guards = [] } = summary;
  const { rule, margin, metric, problems } = settings;
  const rows = [
    ...(summary.difference ? [[problems[0]!.dataset, 'decides', difference(summary.difference), '']] : []),
    ...guards.map((guard) => [guard.dataset, 'guard', difference(guard.difference), verdictBadge(guard.verdict)]),
  ];
  const approved = state.controls.some(({ kind }) => kind === 'approve');
  return html`<h3>${name} <small>rule ${rule}, with a margin of ${(100 * margin).toFixed(1)} points of ${metric}</small></h3>
<p>${badge(promoted ? `promoted to ${alias}` : `not promoted to ${alias}`, promoted ? 'good' : 'warn')} ${reason}${approved && ' (approved)'}</p>
${previous ? note(html`The alias was on <code>${previous.ref}</code>.`) : undefined}
${rows.length > 0 && table(['Dataset', 'Role', `Difference in ${metric}, points`, ''], rows)}`;
}
