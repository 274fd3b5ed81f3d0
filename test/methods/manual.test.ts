import { readFileSync } from 'node:fs';
import { expect, it } from 'vitest';
import { currentManual, MANUAL } from '../../scripts/method-manual.ts';

it('docs/methods.md is up to date: npx tsx scripts/method-manual.ts', () => {
  expect(readFileSync(MANUAL, 'utf8')).toBe(currentManual());
});
