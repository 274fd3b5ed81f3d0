import { readdir, realpath, stat } from 'node:fs/promises';
import { basename, dirname, join } from 'node:path';
import { InputError } from '../../core/errors.ts';
import { Access } from '../../infra/access.ts';
import { sha256OfFile } from '../../infra/files.ts';
import type { Origin } from './origin.ts';

/** A snapshot in Hugging Face's cache is links into the `blobs` folder of the same model, which it stands for. */
async function isSnapshotBlob(folder: string, file: string): Promise<boolean> {
  const snapshots = dirname(await realpath(folder));
  const repository = dirname(snapshots);
  if (basename(snapshots) !== 'snapshots' || !basename(repository).startsWith('models--')) return false;
  return dirname(await realpath(file).catch(() => '')) === join(repository, 'blobs');
}

export async function folderOrigin(
  folder: string,
  access = new Access('anything'),
  signal?: AbortSignal,
): Promise<Origin> {
  access.check(folder);
  const names = await readdir(folder).catch((error) => {
    throw new InputError(`The model ${folder} is not a folder that can be read (${error.code}).`);
  });
  return {
    source: folder,
    names,
    async pin(name) {
      const location = join(folder, name);
      if (!(await isSnapshotBlob(folder, location))) access.check(location);
      const found = await stat(location).catch(() => undefined);
      if (!found?.isFile()) throw new InputError(`${location} is not a file, or is a link to nothing.`);
      return { location, size: found.size, version: await sha256OfFile(location, signal) };
    },
  };
}
