/** Uploads the local files that a recipe names to the store, so that remote workers can read them. */
import { existsSync } from 'node:fs';
import { basename, dirname, isAbsolute, join, relative } from 'node:path';
import type { PinnedFile } from '../core/recipe/dataset-spec.ts';
import { type Location, locationsOf } from '../core/recipe/locations.ts';
import { Access, filesUnder } from '../infra/access.ts';
import { sha256OfFile } from '../infra/files.ts';
import type { RawRecipe } from '../infra/recipe-files.ts';
import { connectionSettings, type TemporalTarget } from '../infra/temporal/connection.ts';
import { DEFAULT_STORE, defaultStore, openStore } from '../store/open-store.ts';
import { retryOnOutage } from '../store/retry.ts';
import { isServed } from '../store/served.ts';
import type { Store } from '../store/store.ts';
import { hashOf } from './submission.ts';

type LocalFile = Pick<PinnedFile, 'location' | 'version'>;

export async function localFiles(kind: Location['kind'], path: string): Promise<LocalFile[]> {
  const access = new Access('anything');
  if (kind === 'folder') {
    const files: LocalFile[] = [];
    for (const name of await filesUnder(path, access))
      files.push({ location: join(path, name), version: await sha256OfFile(join(path, name)) });
    return files;
  }
  if (kind === 'model') return (await (await import('../models/sources/source.ts')).pinModel(path, access)).files;
  return (await (await import('../datasets/sources/registry.ts')).sourceOf(path)).list(path, access);
}

function commonFolder(files: LocalFile[]): string {
  let folder = dirname(files[0]!.location);
  while (files.some(({ location }) => relative(folder, location).startsWith('..'))) folder = dirname(folder);
  return folder;
}

/** Copies files to a folder of the store that is named by their content, and returns where they are now. */
async function upload(store: Store, files: LocalFile[], folder?: string): Promise<string> {
  const root = folder ?? commonFolder(files);
  const named = files
    .map((file) => ({ ...file, name: relative(root, file.location) }))
    .sort((a, b) => (a.name < b.name ? -1 : 1));
  const prefix = `uploads/${hashOf(named.map(({ name, version }) => [name, version])).slice(0, 32)}/`;
  const present = new Set((await store.list(prefix)).map(({ key }) => key));
  for (const { name, location } of named) {
    if (!present.has(prefix + name)) await retryOnOutage(() => store.putFile(prefix + name, location));
  }
  if (folder) return `${store.location}/${prefix.slice(0, -1)}`;
  return `${store.location}/${prefix}${files.length === 1 ? basename(files[0]!.location) : '**'}`;
}

/**
 * A copy of the recipe that reads its local data and models from the store, where every worker can reach them. A path
 * that matches nothing here is left for the worker, which may have it.
 */
export async function withUploads(recipe: RawRecipe, target: TemporalTarget & { store?: string }): Promise<RawRecipe> {
  const location = target.store ?? defaultStore();
  const store = await openStore(location);
  // The default store may not be the one that this server's workers use. Unless it is known to be, upload nothing and
  // let the workers read the paths.
  const { address } = (await connectionSettings(target)).options;
  if (location === DEFAULT_STORE && !target.private && !(await isServed(store, address))) return recipe;
  const copy = structuredClone(recipe);
  for (const { kind, value, replace } of locationsOf(copy)) {
    const needsUpload = isAbsolute(value) && !value.startsWith(`${store.location}/`);
    // A verifier's folder must be on a file system, so it is not uploaded to a bucket.
    if (!needsUpload || (kind === 'folder' && !isAbsolute(store.location))) continue;
    if (kind === 'model' && !existsSync(value)) continue;
    const files = await localFiles(kind, value);
    if (files.length > 0) replace(await upload(store, files, kind === 'data' ? undefined : value));
  }
  return copy;
}
