import type { RunView } from '../../store/log/run-view.ts';
import type { Store } from '../../store/store.ts';
import type { Content } from '../html.ts';
import type { History } from '../metrics.ts';
import type { Scoreboard } from '../scoreboards.ts';

/** The parts of a page, by the title of their section. */
export type Sections = Record<string, Content[]>;

/** What has been read of the whole run. */
export interface ReportContext {
  store: Store;
  view: RunView;
  histories: History[];
  boards: Scoreboard[];
}
