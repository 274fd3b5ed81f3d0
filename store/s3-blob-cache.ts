import { createHash, randomUUID } from 'node:crypto';
import { constants, createWriteStream } from 'node:fs';
import { copyFile, mkdir, readdir, rename, rm, stat, utimes } from 'node:fs/promises';
import { join } from 'node:path';
import { pipeline } from 'node:stream/promises';
import { codeOf, InputError, StoreUnavailableError } from '../core/errors.ts';
import { cachePath, sha256OfFile } from '../infra/files.ts';

// A file's modification time records its last use, and acts as a lease. A process keeps renewing it on the files that
// it is using, and no process evicts a file touched within LEASE_MS, so none vanishes while it is being read.
const LEASE_MS = 10 * 60_000;
const PARTIAL = '.partial';

function limitInBytes(): number {
  const gigabytes = Number(process.env.TEMPER_BLOB_CACHE_GB || 20);
  if (!(gigabytes >= 0)) throw new InputError('TEMPER_BLOB_CACHE_GB must be a number of gigabytes, such as 20.');
  return gigabytes * 1e9;
}

const touch = (file: string, time = new Date()): Promise<void> => utimes(file, time, time);

/** Local copies of remote blobs, named by SHA-256 and shared by all the user's processes, with LRU eviction. */
export class BlobCache {
  readonly #folder = cachePath('blobs');
  readonly #limit = limitInBytes();
  readonly #inUse = new Set<string>();
  #renewal: NodeJS.Timeout | undefined;

  /** The path of the cached copy, if there is one and its checksum still matches. */
  async find(sha256: string, signal?: AbortSignal): Promise<string | undefined> {
    const file = join(this.#folder, sha256);
    try {
      await touch(file);
      return (await sha256OfFile(file, signal)) === sha256 ? this.#lease(file) : undefined;
    } catch {
      signal?.throwIfAborted();
      return undefined;
    }
  }

  /** Caches the content and returns its path, or returns undefined if its checksum is not `sha256`. */
  async add(sha256: string, content: AsyncIterable<Uint8Array>, signal?: AbortSignal): Promise<string | undefined> {
    const hash = createHash('sha256');
    async function* hashed(): AsyncGenerator<Uint8Array> {
      for await (const chunk of content) {
        hash.update(chunk);
        yield chunk;
      }
    }
    const file = await this.#write(sha256, async (partial) => {
      await pipeline(hashed, createWriteStream(partial), { signal });
      return hash.digest('hex') === sha256;
    });
    return file && this.#lease(file);
  }

  /** Caches a file that was just uploaded. Failures are ignored, since the copy only saves a download. */
  async offer(sha256: string, source: string): Promise<void> {
    const file = join(this.#folder, sha256);
    if ((await stat(source)).size > this.#limit || (await stat(file).catch(() => undefined))) return;
    await this.#write(sha256, async (partial) => {
      await copyFile(source, partial, constants.COPYFILE_FICLONE);
      // Nobody is using the copy yet, so it starts with its lease expired.
      await touch(partial, new Date(Date.now() - LEASE_MS));
      return true;
    }).catch(() => {});
  }

  async #write(sha256: string, fill: (partial: string) => Promise<boolean>): Promise<string | undefined> {
    const file = join(this.#folder, sha256);
    const partial = join(this.#folder, randomUUID() + PARTIAL);
    try {
      await mkdir(this.#folder, { recursive: true });
      if (!(await fill(partial))) return undefined;
      await rename(partial, file);
      await this.#evictDownTo(this.#limit);
      return file;
    } catch (error) {
      if (codeOf(error) !== 'ENOSPC' && codeOf(error) !== 'EDQUOT') throw error;
      await this.#evictDownTo(0).catch(() => {});
      throw new StoreUnavailableError(`The disk of ${this.#folder} is full. Free some space, or move TEMPER_CACHE.`);
    } finally {
      await rm(partial, { force: true });
    }
  }

  #lease(file: string): string {
    this.#inUse.add(file);
    this.#renewal ??= setInterval(() => {
      for (const held of this.#inUse) touch(held).catch(() => this.#inUse.delete(held));
    }, LEASE_MS / 10).unref();
    return file;
  }

  async #evictDownTo(limit: number): Promise<void> {
    const files = (await readdir(this.#folder)).map((name) => join(this.#folder, name));
    const found = await Promise.all(
      files.map((file) =>
        stat(file).then(
          (stats) => [{ file, stats }],
          () => [],
        ),
      ),
    );
    const entries = found.flat().sort((a, b) => a.stats.mtimeMs - b.stats.mtimeMs);
    let total = entries.reduce((sum, { stats }) => sum + stats.size, 0);
    for (const { file, stats } of entries) {
      const isPartial = file.endsWith(PARTIAL);
      if (total <= limit && !isPartial) continue;
      // Check again: another process may have leased it since the listing.
      const now = await stat(file).catch(() => undefined);
      if (now && Date.now() - (isPartial ? now.ctimeMs : now.mtimeMs) < LEASE_MS - 1) continue;
      await rm(file, { force: true });
      total -= stats.size;
    }
  }
}
