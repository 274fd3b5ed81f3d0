import { mkdir, mkdtemp, readdir, rm } from 'node:fs/promises';
import { hostname } from 'node:os';
import { join } from 'node:path';
import { codeOf } from '../core/errors.ts';
import { cachePath } from './files.ts';

function isAlive(pid: number): boolean {
  try {
    return process.kill(pid, 0);
  } catch (error) {
    return codeOf(error) !== 'ESRCH';
  }
}

const remove = (folder: string): Promise<void> => rm(folder, { recursive: true, force: true, maxRetries: 3 });

/**
 * Runs `work` with a temporary folder for large files. It is on the cache's disk, since /tmp is often in memory. A
 * killed process cannot clean up, so each call first removes the folders of processes that no longer exist.
 */
export async function withScratch<T>(work: (folder: string) => Promise<T>): Promise<T> {
  const root = cachePath('scratch', hostname());
  await mkdir(root, { recursive: true });
  const abandoned = (await readdir(root)).filter((name) => !isAlive(Number.parseInt(name, 10)));
  await Promise.allSettled(abandoned.map((name) => remove(join(root, name))));
  const folder = await mkdtemp(join(root, `${process.pid}-`));
  try {
    return await work(folder);
  } finally {
    await remove(folder);
  }
}
