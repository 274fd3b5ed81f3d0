/**
 * The protocol of a timed process (see sides.ts). Before its first turn and after each, it writes a line to file
 * descriptor 3 and waits for one on stdin. At the end it writes its report as JSON.
 */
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
