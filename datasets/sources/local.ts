import { stat } from 'node:fs/promises';
import { join } from 'node:path';
import { glob } from 'tinyglobby';
import { codeOf, InputError, messageOf } from '../../core/errors.ts';
import type { PinnedFile } from '../../core/recipe/dataset-spec.ts';
import type { Access } from '../../infra/access.ts';
import { sha256OfFile } from '../../infra/files.ts';
import { changedError, dataFilesAmong, fixedPart, type Source } from './source.ts';

async function expand(pattern: string, access: Access): Promise<string[]> {
  // A file's name may hold brackets, so a path that exists is taken literally and not as a glob.
  const found = access.allows(pattern) ? await stat(pattern).catch(() => undefined) : undefined;
  if (found && !found.isDirectory()) return [pattern];
  if (found) return dataFilesAmong(await glob('**', { cwd: pattern })).map((name) => join(pattern, name));
  const folder = fixedPart(pattern);
  access.check(folder || (pattern.startsWith('/') ? '/' : '.'));
  if (folder === pattern) return [];
  const rest = pattern.slice(folder.length).replace(/^\//, '');
  if (rest.includes('..')) throw new InputError(`${pattern}: a glob cannot have ".." after a wildcard.`);
  const cwd = pattern.slice(0, -rest.length) || '.';
  return (await glob(rest, { cwd, expandDirectories: false })).map((name) => join(cwd, name));
}

async function pin(location: string): Promise<PinnedFile> {
  try {
    const found = await stat(location);
    if (!found.isFile()) throw new Error('it is a pipe or a device. Save the data to a file first');
    return { location, size: found.size, version: await sha256OfFile(location) };
  } catch (error) {
    throw new InputError(`${location} cannot be read: ${messageOf(error)}.`);
  }
}

export const localSource: Source = {
  async list(pattern, access) {
    const files: PinnedFile[] = [];
    for (const location of await expand(pattern, access)) {
      access.check(location);
      files.push(await pin(location));
    }
    return files;
  },

  async fetch(file, signal) {
    const version = await sha256OfFile(file.location, signal).catch((error) => {
      if (codeOf(error) !== 'ENOENT') throw error;
    });
    if (version !== file.version) throw changedError(file);
    return file.location;
  },
};
