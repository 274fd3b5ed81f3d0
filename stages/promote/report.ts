/** The two stages that choose a model on held-out problems: extrapolate and promote. */
import type { ExtrapolateSummary, PromoteSummary } from '../../core/runs/result.ts';
import { TRAINED_ON } from '../../core/runs/scores.ts';
import { scoreCurveChart } from '../../report/charts.ts';
import { count, difference, percent, plural, points, score, verdictBadge } from '../../report/figures.ts';
import { badge, figure, type Html, html, note, table } from '../../report/html.ts';
import type { AnswerSet } from '../../report/sections/answers.ts';
import type { StageView } from '../../store/log/run-view.ts';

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
  const { promoted, alias, reason, previous, baseline, guards = [], scores = [] } = summary;
  const { rule, margin, metric, problems } = settings;
  const models = [...new Set(scores.map(({ stage }) => stage))];
  const rows = problems.flatMap(({ dataset }, i) => {
    const own = scores.filter((each) => each.dataset === dataset);
    const moved = i === 0 ? summary.difference : guards[i - 1]?.difference;
    if (!moved && own.length === 0) return [];
    const cells = own.map(
      ({ metrics, trainedOn }) => html`${score(metrics[metric]!)} ${trainedOn && badge(TRAINED_ON, 'warn')}`,
    );
    const guard = guards[i - 1];
    return [
      [
        dataset,
        i === 0 ? 'decides' : 'guard',
        ...cells,
        moved ? difference(moved) : '',
        guard ? verdictBadge(guard.verdict) : '',
      ],
    ];
  });
  const approved = state.controls.some(({ kind }) => kind === 'approve');
  const against = previous
    ? html`The alias was on <code>${previous.ref}</code>.`
    : baseline && html`The alias had no model, so the baseline is <code>${baseline.ref}</code>.`;
  return html`<h3>${name} <small>rule ${rule}, with a margin of ${(100 * margin).toFixed(1)} points of ${metric}</small></h3>
<p>${badge(promoted ? `promoted to ${alias}` : `not promoted to ${alias}`, promoted ? 'good' : 'warn')} ${reason}${approved && ' (approved)'}</p>
${against && note(against)}
${rows.length > 0 && table(['Dataset', 'Role', ...models, `Difference in ${metric}, points`, ''], rows)}`;
}

/** What the two models at a gate wrote, by dataset. */
export function gateAnswers({ name, settings, state }: StageView): AnswerSet[] {
  const { answers = [] } = state.outcome?.output ?? {};
  if (settings.kind !== 'promote' || answers.length === 0) return [];
  const { baseline, model } = state.outcome!.output.summary as PromoteSummary;
  return settings.problems.map(({ dataset }) => ({
    title: `${dataset} (${name})`,
    stage: name,
    models: answers
      .filter((own) => own.dataset === dataset)
      .map(({ stage, blob }, i) => ({ stage, answers: blob, sha256: [baseline, model][i]!.sha256 })),
  }));
}
