import { type Limits, type Run, wallSeconds } from '../sandbox/sandbox.ts';

/** How a solution did on a row's tests. */
export interface Outcome {
  passed: number;
  total: number;
  /** Why the first failing test failed. */
  failure?: string;
  /** Why the tests could not judge. */
  error?: string;
  timed?: boolean;
}

export function waitedTooLong(limits: Limits): Outcome {
  return { passed: 0, total: 1, error: `still waiting after ${wallSeconds(limits)} s of wall time`, timed: true };
}

/** A message that names the limit which ended a run, if one did. */
export function breach(run: Run, limits: Limits): string | undefined {
  if (run.ending === 'cpu') return `over the limit of ${limits.cpuSeconds} s of CPU time`;
  if (run.ending === 'output') return `over the limit of ${limits.outputMb} MB of output`;
  if (run.ending === 'killed') return 'the program was killed';
  const ranOutOfMemory =
    run.exitCode !== 0 && /MemoryError|out of memory|bad_alloc|Fatal process OOM/i.test(run.stderr);
  return ranOutOfMemory ? `over the limit of ${limits.memoryMb} MB of memory` : undefined;
}

/** The line of stderr that names what went wrong. */
export function crashOf(run: Run): string {
  const named = run.stderr.slice(-4000).match(/^\w*(?:Error|Exception)\b.{0,200}/gm);
  return named?.at(-1) ?? `exit code ${run.exitCode}`;
}
