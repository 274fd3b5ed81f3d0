import type { RunView } from '../infra/log/run-view.ts';
import type { Store } from '../infra/store/store.ts';

export const REPORT_FILE = 'report.html';

/** What is stored when a run ends, by file name. */
export async function reportFiles(_store: Store, view: RunView): Promise<Record<string, Uint8Array>> {
  return { [REPORT_FILE]: Buffer.from(`<!doctype html><title>${view.status}</title>`) };
}
