import { InputError } from '../core/errors.ts';
import type { DatasetSpec, PinnedDataset, PinnedFile } from '../core/recipe/dataset-spec.ts';
import type { Access } from '../infra/access.ts';
import { sourceOf } from './sources/registry.ts';
import { fixedPart } from './sources/source.ts';

/** `save_to_disk` gives each split of a DatasetDict a folder. Reading them all would train on the test split. */
function refuseSeveralSplits(name: string, folder: string, files: PinnedFile[]): void {
  // Captures `train` from `train/data-00000-of-00002.arrow`.
  const shard = /([^/]+)\/(?:data-\d+-of-\d+|dataset)\.arrow$/;
  const splits = [...new Set(files.flatMap(({ location }) => shard.exec(location)?.[1] ?? []))].sort();
  if (splits.length < 2) return;
  const example = `${folder.replace(/\/$/, '')}/${splits.includes('train') ? 'train' : splits[0]}`;
  throw new InputError(
    `Dataset ${name}: ${folder} holds several splits (${splits.join(', ')}). Give the folder of one, such as ${example}.`,
  );
}

/**
 * Lists a dataset's files with their checksums, for the plan to store. Files that appear later are not part of the
 * dataset.
 */
export async function pinDataset(name: string, spec: DatasetSpec, access: Access): Promise<PinnedDataset> {
  const files = new Map<string, PinnedFile>();
  for (const pattern of [spec.path ?? []].flat()) {
    const found = await (await sourceOf(pattern)).list(pattern, access);
    if (found.length === 0) {
      throw new InputError(
        `Dataset ${name}: no data file is at ${pattern}. Give a file, a glob, or a folder of JSONL, JSON, CSV, TSV, xlsx, Parquet or Arrow files.`,
      );
    }
    if (fixedPart(pattern) === pattern) refuseSeveralSplits(name, pattern, found);
    for (const file of found) files.set(file.location, file);
  }
  return { name, spec, files: [...files.keys()].sort().map((location) => files.get(location)!) };
}
