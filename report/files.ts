import type { RunView } from '../infra/log/run-view.ts';
import type { Store } from '../infra/store/store.ts';
import { metricsRow, readHistories } from './metrics.ts';
import { reportPage } from './page.ts';
import { EVENTS_FILE, eventFile } from './tensorboard.ts';

export const REPORT_FILE = 'report.html';

/** What is stored when a run ends, by file name. */
export async function reportFiles(store: Store, view: RunView): Promise<Record<string, Uint8Array>> {
  const histories = await readHistories(store, view);
  const steps = histories.flatMap((history) => history.steps);
  return {
    [REPORT_FILE]: Buffer.from(await reportPage(store, view, histories)),
    'metrics.jsonl': Buffer.concat(steps.map((step) => Buffer.from(`${JSON.stringify(metricsRow(step))}\n`))),
    [EVENTS_FILE]: eventFile(view.opens[0]!.at, steps),
  };
}
