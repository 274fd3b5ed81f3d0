import { DamagedError } from '../core/errors.ts';
import type { RunResult } from '../core/runs/result.ts';
import type { CloseJob } from '../core/temporal/job.ts';
import { reportPrefix } from '../store/keys.ts';
import { damagedWeights } from '../store/log/damage.ts';
import { runLog } from '../store/log/run-log.ts';
import { resultOf, viewRun } from '../store/log/run-view.ts';
import { recordTick } from '../store/log/ticks.ts';
import { retryOnOutage } from '../store/retry.ts';
import type { Store } from '../store/store.ts';

/**
 * The most weights that a resumed run checksums as it closes: 16 GiB, which takes about three of the activity's ten
 * minutes to read from a bucket.
 */
const RESUMED_CHECKSUM_BYTES = 2 ** 34;

/** Stores the report, and records how this generation (one start or retry) of the run ended. It is idempotent. */
export async function closeRun(
  store: Store,
  { run, generation, ending, error, failure }: CloseJob,
): Promise<RunResult> {
  const { REPORT_FILE, reportFiles } = await import('../report/files.ts');
  const folder = `${reportPrefix(run)}${generation}-${ending}/`;
  const close = {
    type: 'close',
    generation,
    ending,
    error,
    failure,
    report: `${store.location}/${folder}${REPORT_FILE}`,
  } as const;
  const view = await viewRun(store, run);
  // A resumed run may hold weights that an earlier start wrote and that nothing has read since, so check them before
  // calling it complete.
  const checksumBytes = view.opens.length > 1 ? RESUMED_CHECKSUM_BYTES : undefined;
  const damage = ending === 'completed' && (await damagedWeights(store, view, checksumBytes));
  if (damage) throw new DamagedError(damage);
  for (const [name, body] of Object.entries(await reportFiles(store, { ...view, status: ending, close }))) {
    await retryOnOutage(() => store.putIfAbsent(folder + name, body));
  }

  const { schedule, sameAs } = view.opens[0]!;
  const trained = (ending === 'completed' || ending === 'waiting') && sameAs === undefined;
  if (schedule !== undefined && trained) await recordTick(store, schedule, run, view.plan);
  await runLog(store, run).append((records) =>
    records.some((record) => record.type === 'close' && record.report === close.report) ? undefined : close,
  );
  return resultOf(view, close);
}
