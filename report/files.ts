import type { RunView } from '../store/log/run-view.ts';
import type { Store } from '../store/store.ts';
import { metricFiles } from './metric-files.ts';
import { readHistories } from './metrics.ts';
import { reportPage } from './page.ts';

export const REPORT_FILE = 'report.html';

/** What is stored when a run ends, by file name. */
export async function reportFiles(store: Store, view: RunView): Promise<Record<string, Uint8Array>> {
  const histories = await readHistories(store, view);
  return {
    [REPORT_FILE]: Buffer.from(await reportPage(store, view, histories)),
    ...(await metricFiles(view, histories)),
  };
}
