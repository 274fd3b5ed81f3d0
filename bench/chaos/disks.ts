/** Small disks that can really be filled. They need a mount namespace of our own, and vanish with it. */
import { execFileSync } from 'node:child_process';
import { mkdirSync } from 'node:fs';
import { appendFile, rm } from 'node:fs/promises';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { codeOf } from '../../core/errors.ts';

export function mountSmallDisk(folder: string): void {
  mkdirSync(folder, { recursive: true });
  execFileSync('mount', ['-t', 'tmpfs', '-o', 'size=256m', 'tmpfs', folder]);
}

/** Keeps the disk full for a while, by refilling any space that other processes free. */
export async function fillDisk(folder: string, milliseconds: number): Promise<void> {
  const ballast = join(folder, 'ballast');
  const block = Buffer.alloc(16 << 20);
  for (let until = Number.POSITIVE_INFINITY; Date.now() < until; ) {
    await appendFile(ballast, block).catch(async (error) => {
      if (codeOf(error) !== 'ENOSPC') throw error;
      until = Math.min(until, Date.now() + milliseconds);
      await sleep(20);
    });
  }
  await rm(ballast);
}
