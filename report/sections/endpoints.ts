/** What the run asked of its endpoints. */

import { sum } from '../../core/statistics.ts';
import { spendingOf } from '../../infra/endpoints/ledger.ts';
import type { RunView } from '../../store/log/run-view.ts';
import type { Store } from '../../store/store.ts';
import { count, plural } from '../figures.ts';
import { type Content, html, note, table } from '../html.ts';
import { type History, total } from '../metrics.ts';
import type { Scoreboard } from '../scoreboards.ts';

export async function endpointUse(
  store: Store,
  view: RunView,
  histories: History[],
  boards: Scoreboard[],
): Promise<Content> {
  const pinned = new Map(view.stages.flatMap(({ endpoints = {} }) => Object.entries(endpoints)));
  if (pinned.size === 0) return undefined;
  const spent = await spendingOf(store, view.id);
  const rows = [...pinned].map(([name, { model, revision }]) => {
    const { replies = 0, input = 0, output = 0, held = 0 } = spent[name] ?? {};
    const stages = view.stages
      .filter(({ endpoints = {} }) => Object.hasOwn(endpoints, name))
      .map((stage) => stage.name);
    const described = revision === undefined ? model : `${model} at ${revision}`;
    return [name, described, stages.join(', '), ...[replies, input, output, held].map(count)];
  });
  const inTraining = sum(histories.map(({ steps }) => total(steps, 'judged')));
  const inEvaluation = sum(boards.flatMap(({ models }) => models.map(({ judged = 0 }) => judged)));
  const notes = [
    `${plural(inTraining, 'verdict')} in training and ${count(inEvaluation)} in evaluation depended on an endpoint. A resumed run reuses the stored replies, but another run may get others.`,
    ...(Object.values(spent).some(({ held }) => held > 0)
      ? [
          'Unconfirmed tokens are an upper bound on the cost of requests whose reply never arrived. They count against the budget.',
        ]
      : []),
    ...Object.entries(spent).flatMap(([name, { servedBy }]) =>
      servedBy.length > 1 ? `The replies of ${name} came from several models: ${servedBy.join(', ')}.` : [],
    ),
  ];
  return html`${table(['Endpoint', 'Model', 'Stages', 'Replies', 'Tokens in', 'Tokens out', 'Unconfirmed'], rows)}${notes.map(note)}`;
}
