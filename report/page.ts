import { curationFunnel } from '../stages/curate/report.ts';
import { scoreSheet } from '../stages/evaluate/report.ts';
import { strategySheet } from '../stages/evaluate/strategies/report.ts';
import { mergeTable } from '../stages/merge/report.ts';
import { extrapolationCurve, gateAnswers, promotionDecision } from '../stages/promote/report.ts';
import type { RunView } from '../store/log/run-view.ts';
import type { Store } from '../store/store.ts';
import { minuteOf } from './figures.ts';
import { type Content, Html, html } from './html.ts';
import type { History } from './metrics.ts';
import { scoreboardsOf } from './scoreboards.ts';
import { sampleAnswers } from './sections/answers.ts';
import { endpointUse } from './sections/endpoints.ts';
import { runRecord } from './sections/record.ts';
import { trainingCurves } from './sections/training.ts';
import { verdictSection } from './sections/verdict.ts';
import { STYLE } from './style.ts';

/** A second fence behind escaping: the page may run nothing and fetch nothing. */
const POLICY = "default-src 'none'; style-src 'unsafe-inline'";

/** One self-contained page for a run in any state. A section with nothing to show is left out. */
export async function reportPage(store: Store, view: RunView, histories: History[]): Promise<string> {
  const boards = scoreboardsOf(view);
  const answers = [];
  for (const board of [...boards, ...view.stages.flatMap(gateAnswers)]) answers.push(await sampleAnswers(store, board));
  const all: Record<string, Content[]> = {
    Curation: view.stages.map(curationFunnel),
    Training: await Promise.all(histories.map(trainingCurves)),
    Extrapolation: view.stages.map(extrapolationCurve),
    Merging: view.stages.map(mergeTable),
    Scores: boards.map(scoreSheet),
    Strategies: boards.map(strategySheet),
    Promotion: view.stages.map(promotionDecision),
    Answers: answers,
    Endpoints: [await endpointUse(store, view, histories, boards)],
    Run: [runRecord(view, histories, boards)],
  };
  const { name } = view.plan.recipe;
  const heading = html`<b>${name}</b> <small>${view.id} · ${view.status} · started ${minuteOf(view.opens[0]!.at)}</small>`;
  return wholePage(view.id, heading, verdictSection(view, boards), all);
}

export function wholePage(id: string, heading: Content, verdict: Content, all: Record<string, Content[]>): string {
  const sections = Object.entries(all).filter(([, parts]) => parts.some(Boolean));
  return html`<!doctype html>
<html lang="en"><head><meta charset="utf-8"><meta http-equiv="Content-Security-Policy" content="${POLICY}">
<meta name="viewport" content="width=device-width, initial-scale=1"><title>${id} · Temper</title>
<style>${new Html(STYLE)}</style></head>
<body><header><p>${heading}</p>
<nav>${sections.map(([title]) => html`<a href="#${title.toLowerCase()}">${title}</a>`)}</nav></header>
<main>${verdict}
${sections.map(([title, parts]) => html`<section id="${title.toLowerCase()}"><h2>${title}</h2>${parts}</section>\n`)}</main>
</body></html>
`.source;
}
