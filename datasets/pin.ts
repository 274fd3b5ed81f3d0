import type { DatasetSpec, PinnedDataset, PinnedFile } from '../core/dataset-spec.ts';
import { InputError } from '../core/errors.ts';
import type { Access } from '../infra/access.ts';
import { sourceOf } from './sources/source.ts';

/** Fixes which files a dataset is, and their content. Files that appear later are not part of it. */
export async function pinDataset(name: string, spec: DatasetSpec, access: Access): Promise<PinnedDataset> {
  const files = new Map<string, PinnedFile>();
  for (const pattern of [spec.path ?? []].flat()) {
    const found = await (await sourceOf(pattern)).list(pattern, access);
    if (found.length === 0) {
      throw new InputError(
        `Dataset ${name}: no data file is at ${pattern}. Give a file, a glob, or a folder of JSONL, JSON, CSV, TSV or Parquet files.`,
      );
    }
    for (const file of found) files.set(file.location, file);
  }
  return { name, spec, files: [...files.keys()].sort().map((location) => files.get(location)!) };
}
