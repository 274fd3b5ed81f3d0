import { readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { describe, expect, test } from 'vitest';
import { requirementsFile } from '../../engines/torch/python.ts';
import { tokenizerClass } from '../../models/tokenizers/classes.ts';
import { loadTokenizer } from '../../models/tokenizers/tokenizer.ts';
import { temporaryFolder } from '../support/folders.ts';
import { readJson } from './support.ts';

describe("every model type's ids equal AutoTokenizer's", () => {
  const { transformers, texts, files, cases } = readJson(
    join(import.meta.dirname, '../fixtures/tokenizers/expected.json'),
  );

  test('in the release that the torch engine pins (if not, run test/fixtures/tokenizers/make.py)', () => {
    expect(readFileSync(requirementsFile, 'utf8')).toContain(`transformers==${transformers}\n`);
  });

  test.each(cases)('$title, as $modelTypes.0', async ({ file, settings, modelTypes, ids, startsWithBos }) => {
    const whole = { ...files[files[file].like], ...files[file] };
    // The model type acts only through the class, so one type of each class is loaded.
    const byClass = new Map(modelTypes.map((type) => [tokenizerClass({ model_type: type }, settings, whole), type]));
    for (const type of byClass.values()) {
      const folder = temporaryFolder();
      const contents = { config: { model_type: type }, tokenizer: whole, tokenizer_config: settings };
      for (const [name, json] of Object.entries(contents))
        writeFileSync(join(folder, `${name}.json`), JSON.stringify(json));
      const tokenizer = await loadTokenizer(folder);
      expect({ type, ids: texts.map(tokenizer.encode), startsWithBos: tokenizer.startsWithBos }).toEqual({
        type,
        ids,
        startsWithBos,
      });
    }
  });
});

describe('checkpoints whose files disagree with their class', () => {
  const folder = join(import.meta.dirname, '../cases/tokenizers');
  const { texts, out } = readJson(join(folder, 'expected.json'));

  test.each(Object.keys(out))('%s', async (name) => {
    expect(texts.map((await loadTokenizer(join(folder, name))).encode)).toEqual(out[name][1]);
  });
});
