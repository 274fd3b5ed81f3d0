import { readdir } from 'node:fs/promises';
import { join } from 'node:path';
import type { Attempt } from '../../attempts/attempt.ts';
import { storedModel } from '../../attempts/models.ts';
import { InputError } from '../../core/errors.ts';
import type { ModelFiles } from '../../core/runs/blob.ts';
import type { ImportSettings } from '../../core/runs/plan.ts';
import type { StageOutput } from '../../core/runs/records.ts';
import { initModel } from '../../models/init.ts';
import { fetchModel } from '../../models/sources/source.ts';
import { pinBlobs } from '../../store/log/pins.ts';

/** Brings a model into the store, so that the store alone is enough to resume the run or to export from it. */
export async function importModel(attempt: Attempt<ImportSettings>): Promise<StageOutput> {
  const { claim, parts, signal, progress } = attempt;
  const { origin } = attempt.stage.settings;
  if ('stored' in origin) {
    const held = await pinBlobs(claim.store, Object.values(origin.stored.files), `run:${claim.address.run}`);
    if (!held) throw new InputError(`The model ${origin.ref} has been removed from the store.`);
    return { summary: { source: origin.ref }, model: origin.stored };
  }

  const source = 'init' in origin ? 'a new model' : origin.pinned.source;
  const report = (): void => progress({ doing: `fetching ${source}` });
  report();
  let folder = join(attempt.scratch, 'new');
  if ('init' in origin) await initModel(origin.init, attempt.plan.recipe.seed, folder);
  else folder = await fetchModel(origin.pinned, { weights: true, signal, onProgress: report });

  const files: ModelFiles = {};
  const names = 'init' in origin ? await readdir(folder) : origin.pinned.files.map(({ name }) => name);
  for (const name of names.sort()) {
    progress({ doing: `storing ${name}` });
    files[name] = await parts.once(`file ${name}`, () => claim.saveFile(name, join(folder, name), signal));
  }
  const details = 'init' in origin ? { untrained: true } : { revision: origin.pinned.revision };
  return { summary: { source, ...details }, model: storedModel(files, { baseName: source }) };
}
