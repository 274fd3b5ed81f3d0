/** Finds and ends the processes that a test or a benchmark started, through /proc. */
import { readdirSync, readFileSync } from 'node:fs';

export interface Process {
  pid: number;
  parent: number;
  command: string;
}

/** An environment variable that every process started from a marked one inherits. */
export const MARK = 'TEMPER_TEST_MARK';

export function markedProcesses(mark: string): Process[] {
  return readdirSync('/proc')
    .filter((name) => /^\d+$/.test(name))
    .flatMap((pid) => {
      const read = (file: string): string => readFileSync(`/proc/${pid}/${file}`, 'utf8');
      try {
        if (!read('environ').split('\0').includes(`${MARK}=${mark}`)) return [];
        const parent = Number(/^PPid:\s*(\d+)/m.exec(read('status'))![1]);
        return [{ pid: Number(pid), parent, command: read('cmdline').replaceAll('\0', ' ').trim() }];
      } catch {
        // It has ended, or it is another user's.
        return [];
      }
    });
}

/** A process that has ended meanwhile is no error. */
export function signalAll(pids: readonly number[], signal: NodeJS.Signals): void {
  for (const pid of pids) {
    try {
      process.kill(pid, signal);
    } catch {}
  }
}
