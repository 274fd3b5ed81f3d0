import { readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { readJsonToCopy, readOptionalJson, writeJson } from '../../models/json-file.ts';
import { temporaryFolder } from '../support/folders.ts';

test("a config may have Python's Infinity and NaN, and a copy keeps them", async () => {
  const file = join(temporaryFolder(), 'config.json');
  const text = '{"time_step_limit":[0.0,Infinity],"low":-Infinity,"none":NaN,"note":"[Infinity"}';
  writeFileSync(file, text);
  expect(await readOptionalJson(file)).toEqual({
    time_step_limit: [0, Infinity],
    low: -Infinity,
    none: NaN,
    note: '[Infinity',
  });
  await writeJson(file, await readJsonToCopy(file));
  expect(readFileSync(file, 'utf8').replace(/\s/g, '')).toBe(text);
});
