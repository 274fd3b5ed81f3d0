/** Ways to make the runs of a test file cheaper. Call them at the top of the file: each lasts until the file ends. */
import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { vi } from 'vitest';
import * as tokenCheck from '../../engines/torch/token-check.ts';
import * as reports from '../../report/files.ts';
import * as pools from '../../verifiers/pool.ts';
import { VerifierPool } from './in-process-pool.ts';

/** Stages run their verifiers in this process, and start no child process for them. */
export function verifyInProcess(): void {
  vi.spyOn(pools, 'VerifierPool', 'get').mockReturnValue(VerifierPool);
}

/** Token ids are compared with transformers' once for each model type, not for each dataset: each time starts Python. */
export function checkTokenIdsOnce(): void {
  const { requireSameTokenIds } = tokenCheck;
  const checked = new Set<string>();
  vi.spyOn(tokenCheck, 'requireSameTokenIds', 'get').mockReturnValue(async (check) => {
    const modelType = JSON.parse(readFileSync(join(check.folder, 'config.json'), 'utf8')).model_type;
    if (!checked.has(modelType)) await requireSameTokenIds(check);
    checked.add(modelType);
  });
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
