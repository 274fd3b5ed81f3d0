import { mkdir, readdir, rename, rm } from 'node:fs/promises';
import { basename, dirname, join, resolve } from 'node:path';
import { codeOf, InputError } from '../core/errors.ts';
import { readOptionalJson, writeJson } from './json-file.ts';

/** Lists the files that we wrote, which alone a later export may replace. */
const manifestFile = '.temper-export.json';
const stagingName = '.temper-partial';

/** The files of an earlier export, or undefined if there is no such folder. */
async function replaceable(folder: string): Promise<string[] | undefined> {
  const names = await readdir(folder).catch((error) => {
    if (codeOf(error) === 'ENOENT') return undefined;
    throw new InputError(`${folder} is not a folder that can be written to (${codeOf(error)}).`);
  });
  const listed = (await readOptionalJson(join(folder, manifestFile)))?.files;
  const files = names?.filter((name) => name !== manifestFile && name !== stagingName);
  const foreign = files?.find((name) => !(Array.isArray(listed) && listed.includes(name)));
  if (foreign)
    throw new InputError(`${folder} holds ${foreign}, which is not from an export. Choose an empty or new folder.`);
  return files;
}

/** An existing folder may be a mount point or someone's working directory, so it stays and its files are swapped. */
async function swapFiles(staging: string, folder: string, earlier: string[], files: string[]): Promise<void> {
  // Nothing loads without its config, so that goes first and arrives last.
  const isConfig = (name: string) => Number(/^(adapter_)?config\.json$/.test(name));
  const inOrder = (names: string[]) => names.toSorted((a, b) => isConfig(a) - isConfig(b));
  for (const name of inOrder(earlier).reverse()) await rm(join(folder, name));
  for (const name of [manifestFile, ...inOrder(files)]) await rename(join(staging, name), join(folder, name));
}

/** Lets `fill` write a folder out of sight, then puts it in place. Returns the names of its files. */
export async function writeFolder(outFolder: string, fill: (staging: string) => Promise<void>): Promise<string[]> {
  const folder = resolve(outFolder);
  const earlier = await replaceable(folder);
  const staging = earlier ? join(folder, stagingName) : join(dirname(folder), `.${basename(folder)}${stagingName}`);
  try {
    await rm(staging, { recursive: true, force: true });
    await mkdir(staging, { recursive: true });
  } catch (error) {
    throw new InputError(`${folder} is not a folder that can be written to (${codeOf(error)}).`);
  }
  try {
    await fill(staging);
    const files = (await readdir(staging)).sort();
    await writeJson(join(staging, manifestFile), { files });
    await (earlier ? swapFiles(staging, folder, earlier, files) : rename(staging, folder));
    return files;
  } finally {
    await rm(staging, { recursive: true, force: true });
  }
}
