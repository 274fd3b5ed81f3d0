/** A side waits before its first turn and after each, and then reports. It writes to descriptor 3, and reads stdin. */
import { readFileSync, readSync, writeSync } from 'node:fs';

export const readJob = <Job>(): Job & { scratch: string } => JSON.parse(readFileSync(process.argv[2]!, 'utf8'));

/** Blocks the whole thread, and returns for how many seconds. */
export function awaitTurn(): number {
  const began = performance.now();
  writeSync(3, '\n');
  if (readSync(0, Buffer.alloc(1)) === 0) process.exit(1);
  return (performance.now() - began) / 1000;
}

export function report(figures: unknown): never {
  writeSync(3, `${JSON.stringify(figures)}\n`);
  process.exit(0);
}
