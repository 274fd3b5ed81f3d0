import { posix } from 'node:path';
import picomatch from 'picomatch';
import { InputError } from '../../core/errors.ts';
import type { PinnedFile } from '../../core/recipe/dataset-spec.ts';
import type { Access } from '../../infra/access.ts';
import { ensureDownloaded, MismatchError, type Remote } from '../../infra/download.ts';
import { cachePath, sha256 } from '../../infra/files.ts';

/** A place that holds data files. */
export interface Source {
  /** The files that a file name, a folder or a glob stands for. */
  list(pattern: string, access: Access): Promise<PinnedFile[]>;
  /** The path of a local file with exactly the pinned content. */
  fetch(file: PinnedFile, signal?: AbortSignal): Promise<string>;
}

export function changedError(file: PinnedFile): InputError {
  return new InputError(
    `${file.location} has changed or gone since the run was planned. Put it back, or start a new run.`,
  );
}

/** The part of a glob before the first segment with a wildcard: `data` for `data/train-*.jsonl`. */
export function fixedPart(pattern: string): string {
  const wildcard = pattern.search(/[*?[{]/);
  return wildcard < 0 ? pattern : pattern.slice(0, Math.max(0, pattern.lastIndexOf('/', wildcard)));
}

const dataExtension = /\.((jsonl|ndjson|json|csv|tsv)(\.gz|\.zstd?)?|parquet(\.gz)?|arrow|xlsx)$/i;
/** Hidden files, Excel's lock files, and what `datasets` keeps beside the data: descriptions, and the caches of `map`. */
const notData = /(^|\/)(\.|__|~\$)|(^|\/)((dataset_infos?|dataset_dict|state)\.json|cache-\w+\.arrow)$/;

/** The data among the files of a folder, by their paths within it. */
export function dataFilesAmong(paths: string[]): string[] {
  const data = paths.filter((path) => dataExtension.test(path) && !notData.test(path));
  const stemOf = (path: string): string => path.replace(dataExtension, '');
  // A workbook beside its export, or an archive beside its content, would give every row twice.
  const mayBeOriginal = (path: string): boolean => /\.(xlsx|zstd?|arrow)$/i.test(path);
  const exported = new Set(data.filter((path) => !mayBeOriginal(path)).map(stemOf));
  return data.filter((path) => !mayBeOriginal(path) || !exported.has(stemOf(path)));
}

/** The entries of a remote listing that a pattern stands for. */
export function matching<Entry extends { path: string }>(entries: Entry[], pattern: string): Entry[] {
  const named = entries.filter(({ path }) => path === pattern);
  if (named.length > 0) return named;
  if (fixedPart(pattern) !== pattern) {
    const matches = picomatch(pattern);
    return entries.filter(({ path }) => matches(path) && !path.endsWith('/'));
  }
  const folder = pattern === '' ? '' : posix.join(pattern, '/');
  const inside = entries.filter(({ path }) => path.startsWith(folder));
  const data = new Set(dataFilesAmong(inside.map(({ path }) => path.slice(folder.length))));
  return inside.filter(({ path }) => data.has(path.slice(folder.length)));
}

/**
 * Downloads a file into the cache. It is not streamed, since a slow reader would outlast the connection, and Parquet is
 * read from its end.
 */
export async function cachedDownload(file: PinnedFile, remote: Remote, signal?: AbortSignal): Promise<string> {
  const path = cachePath('datasets', sha256(`${file.location}\n${file.version}`));
  try {
    await ensureDownloaded({ file, remote, signal }, path);
  } catch (error) {
    // The commit or ETag was the pinned one, so a wrong checksum means damage in transit. A plain Error is retried.
    throw error instanceof MismatchError ? new Error(`The download of ${file.location} is damaged.`) : error;
  }
  return path;
}
