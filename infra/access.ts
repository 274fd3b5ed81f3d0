import { realpathSync } from 'node:fs';
import { basename, dirname, join, resolve, sep } from 'node:path';
import { InputError } from '../core/errors.ts';

const isUrl = (location: string): boolean => /^[a-z][a-z0-9+.-]*:\/\//i.test(location);

/** Follows links as far as the path exists, so that a missing file is judged by where it would be. */
function realPath(path: string): string {
  try {
    return realpathSync.native(path);
  } catch {
    return dirname(path) === path ? path : join(realPath(dirname(path)), basename(path));
  }
}

function isUnder(location: string, prefix: string, separator: string): boolean {
  const bare = prefix.endsWith(separator) ? prefix.slice(0, -1) : prefix;
  return location === bare || location.startsWith(bare + separator);
}

/** What a recipe may read. Anyone who can reach Temporal can submit one, so the worker decides and not the recipe. */
export class Access {
  readonly #prefixes: readonly string[] | 'anything';

  /** Folders, files, `s3://` prefixes and `hf://` prefixes. `anything` is for paths typed by the local user. */
  constructor(prefixes: readonly string[] | 'anything') {
    this.#prefixes = prefixes;
  }

  allows(location: string): boolean {
    if (this.#prefixes === 'anything') return true;
    if (isUrl(location)) {
      if (!/^(s3|hf):\/\//.test(location) || /(^|\/)(\.|%2e){2}(\/|$)/i.test(location)) return false;
      return this.#prefixes.some((prefix) => isUrl(prefix) && isUnder(location, prefix, '/'));
    }
    const real = realPath(location.startsWith(sep) ? location : `${process.cwd()}${sep}${location}`);
    return this.#prefixes.some((prefix) => !isUrl(prefix) && isUnder(real, realPath(resolve(prefix)), sep));
  }

  /** Call it on each file that a folder or glob yields, too: a link inside may lead outside. */
  check(location: string): void {
    if (this.allows(location)) return;
    throw new InputError(
      `${location} is outside what this worker may read. To permit it, start the worker with --allow PREFIX.`,
    );
  }
}
