import { join } from 'node:path';
import { type Access, filesUnder } from './access.ts';
import { sha256OfFile } from './files.ts';
import { isFile } from './recipe-files.ts';

/**
 * Files and folders that tools and editors change by themselves, and that are not content. `.temper` is the default
 * store.
 */
const BOOKKEEPING =
  /^(\.(git|hg|svn|temper|cache|venv|idea|vscode|DS_Store|ipynb_checkpoints|\w+_cache|.*\.sw[a-p])|__pycache__)$/;

/**
 * Lists the content of a folder, with a line for each file: its relative name and its checksum. For a single file, the
 * one line is its checksum. Moving the path does not change the listing.
 */
export async function contentListing(
  path: string,
  access: Access,
  isSkipped = (name: string): boolean => BOOKKEEPING.test(name),
): Promise<string[]> {
  access.check(path);
  if (isFile(path)) return [await sha256OfFile(path)];
  const lines: string[] = [];
  for (const name of await filesUnder(path, access, isSkipped))
    lines.push(`${name} ${await sha256OfFile(join(path, name))}`);
  return lines;
}
