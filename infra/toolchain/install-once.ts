import { randomBytes } from 'node:crypto';
import { existsSync, readFileSync } from 'node:fs';
import { link, mkdir, readdir, rm, stat, utimes, writeFile } from 'node:fs/promises';
import { basename, join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { codeOf } from '../../core/errors.ts';
import { cachePath } from '../files.ts';

// Each attempt installs into its own folder, which is never renamed, since conda environments cannot be moved. An
// attempt publishes its result by hard-linking its record file into the parent folder, where the first link wins.
// Waiting for an earlier attempt only avoids duplicate work: correctness does not depend on it.
const RECORD = 'installed.json';
const ATTEMPT = 'attempt-';
const HEARTBEAT_MS = 1000;
const DEAD_AFTER_MS = 10_000;
const POLL_MS = 100;
const POLLS_BEFORE_NOTICE = 10;

export function announce(message: string): void {
  process.stderr.write(`setup: ${message}\n`);
}

const homeOf = (name: string): string => cachePath('toolchain', name);

function readRecord<T>(home: string): { attempt: string; result: T } | undefined {
  try {
    const record = JSON.parse(readFileSync(join(home, RECORD), 'utf8'));
    return record.home === home && existsSync(join(home, record.attempt)) ? record : undefined;
  } catch {
    return undefined;
  }
}

/** What `installOnce` returned for this name, if it has ever finished. */
export function installed<T>(name: string): T | undefined {
  return readRecord<T>(homeOf(name))?.result;
}

/** Other attempts that began before ours. One counts as alive while its heartbeat keeps touching its folder. */
async function earlierAttempts(home: string, ours: string): Promise<{ folder: string; alive: boolean }[]> {
  const names = (await readdir(home)).filter((name) => name.startsWith(ATTEMPT) && name < basename(ours));
  return Promise.all(
    names.map(async (name) => {
      const folder = join(home, name);
      const touched = (await stat(folder).catch(() => undefined))?.mtimeMs ?? 0;
      return { folder, alive: Date.now() - touched < DEAD_AFTER_MS };
    }),
  );
}

async function waitForTurn(name: string, folder: string): Promise<void> {
  const home = homeOf(name);
  for (let polls = 0; !readRecord(home); polls++) {
    if (!(await earlierAttempts(home, folder)).some((attempt) => attempt.alive)) return;
    if (polls === POLLS_BEFORE_NOTICE) announce(`waiting for another process that is installing ${name}`);
    await sleep(POLL_MS);
  }
}

async function publish(home: string, folder: string, result: unknown): Promise<void> {
  await writeFile(join(folder, RECORD), JSON.stringify({ home, attempt: basename(folder), result }), { flush: true });
  if (existsSync(join(home, RECORD)) && !readRecord(home)) await rm(join(home, RECORD), { force: true });
  await link(join(folder, RECORD), join(home, RECORD)).catch((error) => {
    if (codeOf(error) !== 'EEXIST') throw error;
  });
}

// This can fail if a killed installer's children are still writing there. That only wastes disk space.
const discard = (folder: string): Promise<void> => rm(folder, { recursive: true, force: true }).catch(() => {});

/**
 * Runs `install` in an empty folder of the cache unless it has finished before under this name, and returns its result,
 * which must be JSON. Safe between processes, and when killed at any point.
 */
export async function installOnce<T>(name: string, install: (folder: string) => Promise<T>): Promise<T> {
  const home = homeOf(name);
  const earlier = readRecord<T>(home);
  if (earlier) return earlier.result;

  const folder = join(home, `${ATTEMPT}${Date.now().toString(36)}${randomBytes(3).toString('hex')}`);
  await mkdir(folder, { recursive: true });
  const heartbeat = setInterval(() => utimes(folder, new Date(), new Date()).catch(() => {}), HEARTBEAT_MS);
  try {
    await waitForTurn(name, folder);
    if (!readRecord(home)) await publish(home, folder, await install(folder));
  } catch (error) {
    if (!readRecord(home)) throw error;
  } finally {
    clearInterval(heartbeat);
    if (readRecord(home)?.attempt !== basename(folder)) await discard(folder);
  }

  const { attempt, result } = readRecord<T>(home)!;
  for (const other of await earlierAttempts(home, folder)) {
    if (!other.alive && basename(other.folder) !== attempt) await discard(other.folder);
  }
  return result;
}
