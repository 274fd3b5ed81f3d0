import { mkdtempSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { afterAll } from 'vitest';

const made = [];
afterAll(() => {
  for (const folder of made.splice(0)) rmSync(folder, { recursive: true, force: true });
});

/** A new folder, removed when the test file ends. */
export function temporaryFolder(parent = tmpdir()) {
  made.push(mkdtempSync(join(parent, 'temper-test-')));
  return made.at(-1);
}

/** The folder of public data sets. Tests that need it use `skipIf(!publicData)`. */
export const publicData = process.env.TEMPER_PUBLIC_DATA;
