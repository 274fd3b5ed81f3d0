import { existsSync } from 'node:fs';
import { basename, dirname, isAbsolute, relative } from 'node:path';
import type { PinnedFile } from '../core/dataset-spec.ts';
import { locationsOf } from '../core/locations.ts';
import { Access } from '../infra/access.ts';
import type { RawRecipe } from '../infra/recipe-files.ts';
import { patiently } from '../infra/store/patience.ts';
import type { Store } from '../infra/store/store.ts';
import { hashOf } from './submission.ts';

async function localFiles(kind: 'data' | 'model', path: string): Promise<PinnedFile[]> {
  const access = new Access('anything');
  if (kind === 'model') return (await (await import('../models/source.ts')).pinModel(path, access)).files;
  return (await (await import('../datasets/sources/source.ts')).sourceOf(path)).list(path, access);
}

function commonFolder(files: PinnedFile[]): string {
  let folder = dirname(files[0]!.location);
  while (files.some(({ location }) => relative(folder, location).startsWith('..'))) folder = dirname(folder);
  return folder;
}

/** Copies files to a folder of the store that is named by their content, and returns where they are now. */
async function upload(store: Store, files: PinnedFile[], asFolder: boolean): Promise<string> {
  const root = commonFolder(files);
  const named = files
    .map((file) => ({ ...file, name: relative(root, file.location) }))
    .sort((a, b) => (a.name < b.name ? -1 : 1));
  const prefix = `uploads/${hashOf(named.map(({ name, version }) => [name, version])).slice(0, 32)}/`;
  const present = new Set((await store.list(prefix)).map(({ key }) => key));
  for (const { name, location } of named) {
    if (!present.has(prefix + name)) await patiently(() => store.putFile(prefix + name, location));
  }
  if (asFolder) return `${store.location}/${prefix.slice(0, -1)}`;
  return `${store.location}/${prefix}${files.length === 1 ? basename(files[0]!.location) : '**'}`;
}

/**
 * A copy of the recipe that reads its local data and models from the store, where every worker can reach them. A path
 * that matches nothing here is left for the worker, which may have it.
 */
export async function withUploads(recipe: RawRecipe, store: Store): Promise<RawRecipe> {
  const copy = structuredClone(recipe);
  for (const { kind, value, replace } of locationsOf(copy)) {
    const isOurs = isAbsolute(value) && !value.startsWith(`${store.location}/`);
    if (kind === 'folder' || !isOurs || (kind === 'model' && !existsSync(value))) continue;
    const files = await localFiles(kind, value);
    if (files.length > 0) replace(await upload(store, files, kind === 'model'));
  }
  return copy;
}
