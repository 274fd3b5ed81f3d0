/**
 * Unit tests run in one sandbox (the judge) and the solution in another, and the two exchange only data. So the
 * solution cannot read the tests, patch what they use, write their report, or pass them by returning an object that
 * claims to equal everything.
 */
import type { Runtime } from '../sandbox/runtimes.ts';
import { type Limits, type Run, startSandbox } from '../sandbox/sandbox.ts';
import { breach, crashOf, type Outcome, waitedTooLong } from './outcome.ts';

/** What each side's harness reads from stdin. */
export interface UnitJob {
  solution: {
    /** The imports and helpers that the prompt gave. */
    preamble: string;
    /**
     * Ways to make a program of the response, such as different indentations under a stub. The first that compiles is
     * used.
     */
    variants: string[];
    /** Whether the usual modules are imported for it, as on LeetCode. */
    impliesImports: boolean;
    /** The CPU time of one call, where each has its own. */
    callSeconds?: number;
  };
  judge: {
    preamble: string;
    setup: string;
    sources: string[];
    /** The function under test, where the row names it. */
    entry: string;
    /** The row's own solution. It is never run: it says which names the tests expect a solution to define. */
    reference: string;
    partial: boolean;
  };
}

/** A line that the judge prints for each test. `broken` blames the test itself. */
interface Report {
  failure?: string | null;
  broken?: string;
}

async function runPair(runtime: Runtime, harness: string, job: UnitJob, limits: Limits): Promise<[Run, Run]> {
  const start = (role: keyof UnitJob) =>
    startSandbox({ ...runtime(harness, limits), stdin: JSON.stringify({ role, ...job[role] }) });
  const solution = start('solution');
  const judge = start('judge');
  for (const [from, to] of [[solution, judge] as const, [judge, solution] as const]) {
    // No back-pressure is needed, since the cap on output bounds what can queue.
    from.channel.on('data', (chunk) => to.channel.write(chunk));
    from.channel.on('close', () => to.channel.end());
  }
  const judged = judge.finished.finally(() => {
    // A solution whose channel has closed is already ending. It is not killed, so that its exit status tells why.
    if (solution.channel.readable) solution.stop();
  });
  return Promise.all([solution.finished, judged]);
}

export async function runUnitTests(runtime: Runtime, harness: string, job: UnitJob, limits: Limits): Promise<Outcome> {
  let runs = await runPair(runtime, harness, job, limits);
  if (runs.some(({ ending }) => ending === 'killed')) runs = await runPair(runtime, harness, job, limits);
  const [solution, judge] = runs;
  const total = job.judge.sources.length;
  const reports: Report[] = judge.stdout
    .split('\n')
    .slice(0, -1)
    .map((line) => JSON.parse(line));

  const error = reports.find((report) => report.broken)?.broken;
  if (error) return { passed: 0, total, error };
  const passed = reports.filter((report) => !report.failure).length;
  if (passed === total) return { passed, total };
  if (runs.some(({ ending }) => ending === 'wall')) return waitedTooLong(limits);
  // The judge stops without a report when the solution's process goes.
  const solutionLimits = { ...limits, cpuSeconds: job.solution.callSeconds ?? limits.cpuSeconds };
  const failure =
    reports.find((report) => report.failure)?.failure ?? breach(solution, solutionLimits) ?? breach(judge, limits);
  if (failure) return { passed, total, failure };
  if (judge.exitCode !== 0) return { passed, total, error: `the tests crashed: ${crashOf(judge)}` };
  return { passed, total, failure: 'the program ended before the tests did' };
}
