import type { StageAddress } from '../../core/runs/records.ts';
import { stageLog } from '../../store/log/log-state.ts';
import type { Store } from '../../store/store.ts';

/** Seconds from the previous stage's result to this stage's, which includes scheduling and start-up. */
export async function stageSpan(store: Store, { run, stage }: StageAddress, previous: string): Promise<number> {
  const endOf = async (name: string): Promise<number> =>
    Date.parse((await stageLog(store, { run, stage: name }).readAll()).find(({ type }) => type === 'result')!.at);
  return ((await endOf(stage)) - (await endOf(previous))) / 1000;
}
