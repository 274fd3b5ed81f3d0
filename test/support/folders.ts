import { mkdtempSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { afterFile } from './clean-up.ts';

/** A new folder, removed when the test file ends. */
export function temporaryFolder(parent = tmpdir()) {
  const folder = mkdtempSync(join(parent, 'temper-test-'));
  afterFile(() => rmSync(folder, { recursive: true, force: true }));
  return folder;
}

/** The folder of public data sets. Tests that need it use `skipIf(!publicData)`. */
export const publicData = process.env.TEMPER_PUBLIC_DATA;
