import { canonicalJson } from '../../core/json.ts';
import type { Plan } from '../../core/plan.ts';
import type { TickRecord } from '../../core/records.ts';
import { sha256 } from '../files.ts';
import { schedulePrefix } from '../store/keys.ts';
import type { Store } from '../store/store.ts';
import { CommitLog } from './commit-log.ts';

const tickLog = (store: Store, schedule: string): CommitLog<TickRecord> =>
  new CommitLog(store, schedulePrefix(schedule));

/** Equal for two runs of a schedule that have the same recipe, data and plug-ins, whichever model they start from. */
function tickInputs({ recipe, datasets, folders, stages }: Plan): string {
  const versions = Object.values(datasets).map(({ name, files }) => [name, files.map(({ version }) => version)]);
  return sha256(canonicalJson([recipe, versions, folders, stages.map(({ plugins }) => plugins)]));
}

/** The schedule's last completed run, if it had the same inputs as this plan. */
export async function repeatedTick(store: Store, schedule: string, plan: Plan): Promise<string | undefined> {
  const log = tickLog(store, schedule);
  const last = await log.read(await log.length());
  return last?.inputs === tickInputs(plan) ? last.run : undefined;
}

export async function recordTick(store: Store, schedule: string, run: string, plan: Plan): Promise<void> {
  await tickLog(store, schedule).append((ticks) =>
    ticks.some((tick) => tick.run === run) ? undefined : { run, inputs: tickInputs(plan) },
  );
}
