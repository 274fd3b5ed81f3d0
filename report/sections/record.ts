/** What happened to the run, and all that could make a repeat of it differ. */

import { changesBetween, describeChange } from '../../core/json.ts';
import { sum } from '../../core/statistics.ts';
import { describeStage } from '../../stages/registry.ts';
import { type RunView, type StageView, stageResultOf } from '../../store/log/run-view.ts';
import { count, minuteOf, plural } from '../figures.ts';
import { badge, type Html, html, list, note, table } from '../html.ts';
import { type History, total } from '../metrics.ts';
import type { Scoreboard } from '../scoreboards.ts';

function stageTable({ id, stages }: RunView): Html {
  const rows = stages.map((stage) => {
    const result = stageResultOf(id, stage, stage.state);
    return [
      stage.name,
      badge(stage.status, result.status === 'skipped' ? 'plain' : 'good'),
      html`<span class="wraps">${describeStage(result)}</span>`,
      count(result.interruptions),
      result.model && html`<code title="${result.model.sha256}">${result.model.sha256.slice(0, 12)}</code>`,
    ];
  });
  return table(['Stage', 'Status', 'Result', 'Interruptions', 'Weights'], rows);
}

function engineChanges({ name, state: { fingerprints } }: StageView): string[] {
  return fingerprints.slice(1).map((fingerprint, i) => {
    const changes = changesBetween(fingerprints[i], fingerprint).map(describeChange).join('; ');
    return `${name} resumed on another engine (${changes}), so its bytes may differ from an undisturbed run's.`;
  });
}

function repeatability({ stages }: RunView, histories: History[], boards: Scoreboard[]): string[] {
  const inTraining = sum(histories.map(({ steps }) => total(steps, 'timed')));
  const inEvaluation = sum(boards.flatMap(({ models }) => models.map(({ timed }) => timed)));
  const clock =
    inTraining + inEvaluation === 0
      ? 'No verdict in training or evaluation depended on a clock.'
      : `${plural(inTraining, 'verdict')} in training and ${count(inEvaluation)} in evaluation depended on a clock, so another run may decide them otherwise.`;
  const engines = stages.flatMap(({ state }) => state.fingerprints);
  const described = engines.map((engine) => Object.entries(engine).map(([key, value]) => `${key} ${value}`));
  const distinct = [...new Set(described.map((parts) => `Fingerprint: ${parts.join('; ')}.`))];
  return [clock, ...stages.flatMap(engineChanges), ...distinct];
}

export function runRecord(view: RunView, histories: History[], boards: Scoreboard[]): Html {
  const changes = view.opens.flatMap(({ at, changes = [] }) => changes.map((change) => `${minuteOf(at)}: ${change}`));
  const notes = [...view.plan.notes, ...view.opens.flatMap((open) => open.notes ?? [])];
  const part = (title: string, items: string[]) => items.length > 0 && html`<h4>${title}</h4>${list(items)}`;
  return html`${stageTable(view)}${part('Changed by a retry or fork', changes)}${part('Notes of the plan', notes)}
${part('Repeatability', repeatability(view, histories, boards))}
<details><summary>The recipe, with its defaults</summary><pre>${JSON.stringify(view.plan.recipe, null, 2)}</pre></details>
${note(html`To read more of what the model wrote: <code>temper rollouts ${view.id}</code>`)}`;
}
