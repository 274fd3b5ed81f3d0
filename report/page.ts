import { STAGE_KINDS, stageKind } from '../stages/registry.ts';
import type { RunView } from '../store/log/run-view.ts';
import type { Store } from '../store/store.ts';
import { minuteOf } from './figures.ts';
import { type Content, Html, html } from './html.ts';
import type { History } from './metrics.ts';
import { scoreboardsOf } from './scoreboards.ts';
import { endpointUse } from './sections/endpoints.ts';
import { runRecord } from './sections/record.ts';
import type { ReportContext, Sections } from './sections/section.ts';
import { verdictSection } from './sections/verdict.ts';
import { STYLE } from './style.ts';

/** The Content Security Policy, as a second defence after escaping: the page may run nothing and fetch nothing. */
const POLICY = "default-src 'none'; style-src 'unsafe-inline'";

/** Sections come in the order of the registry, and a section's parts in the order of the stages. */
async function stageSections(context: ReportContext): Promise<Sections> {
  const [kinds, { stages }] = [Object.keys(STAGE_KINDS), context.view];
  const reports: { rank: number; sections: Sections }[] = [];
  for (const stage of stages) {
    const { kind } = stage.settings;
    reports.push({ rank: kinds.indexOf(kind), sections: (await stageKind(kind).report?.(stage, context)) ?? {} });
  }
  const titles = reports.toSorted((a, b) => a.rank - b.rank).flatMap(({ sections }) => Object.keys(sections));
  return Object.fromEntries(titles.map((title) => [title, reports.flatMap(({ sections }) => sections[title] ?? [])]));
}

/** One self-contained page for a run in any state. A section with nothing to show is left out. */
export async function reportPage(store: Store, view: RunView, histories: History[]): Promise<string> {
  const boards = scoreboardsOf(view);
  const { Answers = [], ...ofStages } = await stageSections({ store, view, histories, boards });
  const all: Sections = {
    ...ofStages,
    Answers,
    Endpoints: [await endpointUse(store, view, histories, boards)],
    Run: [runRecord(view, histories, boards)],
  };
  const { name } = view.plan.recipe;
  const heading = html`<b>${name}</b> <small>${view.id} · ${view.status} · started ${minuteOf(view.opens[0]!.at)}</small>`;
  return wholePage(view.id, heading, verdictSection(view, boards), all);
}

export function wholePage(id: string, heading: Content, verdict: Content, all: Sections): string {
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
