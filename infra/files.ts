import { createHash } from 'node:crypto';
import { createReadStream } from 'node:fs';
import { homedir } from 'node:os';
import { join, resolve } from 'node:path';
import { InputError } from '../core/errors.ts';

/** A folder in the per-user cache, which holds only what can be fetched or built again. */
export function cachePath(...parts: string[]): string {
  const { TEMPER_CACHE, XDG_CACHE_HOME } = process.env;
  return join(TEMPER_CACHE ?? join(XDG_CACHE_HOME ?? join(homedir(), '.cache'), 'temper'), ...parts);
}

/** The absolute path of an output. URLs are refused, since they would become local folders with names such as `s3:`. */
export function outputPath(location: string): string {
  const scheme = /^([a-z][a-z0-9+.-]+):\//i.exec(location)?.[1] ?? /^(s3|gs|hf):/i.exec(location)?.[1];
  if (scheme !== undefined)
    throw new InputError(`Temper cannot write to ${scheme}:// addresses. Give a local path, and copy it from there.`);
  if (location.trim() === '') throw new InputError('The path to write to is empty.');
  return resolve(location);
}

export function sha256(content: Uint8Array | string): string {
  return createHash('sha256').update(content).digest('hex');
}

/** Streams, since Node can neither read nor hash 2 GiB in one call. */
export async function sha256OfFile(file: string, signal?: AbortSignal): Promise<string> {
  const hash = createHash('sha256');
  for await (const chunk of createReadStream(file, { highWaterMark: 1 << 20, signal })) hash.update(chunk);
  return hash.digest('hex');
}
