/** Ways to make the runs of a test file cheaper. Call them at the top of the file: each lasts until the file ends. */
import { vi } from 'vitest';
import * as reports from '../../report/files.ts';
import * as pools from '../../verifiers/pool.ts';
import { VerifierPool } from './in-process-pool.ts';

/** Stages run their verifiers in this process, and start no child process for them. */
export function verifyInProcess(): void {
  vi.spyOn(pools, 'VerifierPool', 'get').mockReturnValue(VerifierPool);
}

/** Runs end without drawing a report. */
export function skipReports(): void {
  vi.spyOn(reports, 'reportFiles', 'get').mockReturnValue(async () => ({}));
}

/** The first run draws its report, and later runs store a copy of that one. */
export function drawOneReport(): void {
  const { reportFiles } = reports;
  let first: ReturnType<typeof reportFiles> | undefined;
  vi.spyOn(reports, 'reportFiles', 'get').mockReturnValue((...args) => (first ??= reportFiles(...args)));
}
