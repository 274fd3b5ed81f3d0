import { join } from 'node:path';
import { type Access, filesUnder } from './access.ts';
import { sha256OfFile } from './files.ts';
import { isFile } from './recipe-files.ts';

/** What tools and editors keep beside the content, and change by themselves. `.temper` is the default store. */
const BOOKKEEPING =
  /^(\.(git|hg|svn|temper|cache|venv|idea|vscode|DS_Store|ipynb_checkpoints|\w+_cache|.*\.sw[a-p])|__pycache__)$/;

/** A line for each file at a path, a file or a folder: its relative name and its checksum. It is the same after a move. */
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
