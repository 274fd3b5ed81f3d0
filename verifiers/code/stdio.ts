/** Tests that give a program its stdin and compare its stdout. */
import type { Runtime } from '../sandbox/runtimes.ts';
import { type Limits, runSandboxed } from '../sandbox/sandbox.ts';
import { breach, crashOf, type Outcome, waitedTooLong } from './outcome.ts';
import type { StdioCase } from './tests.ts';

function words(output: string): string[][] {
  return output
    .split('\n')
    .map((line) => line.trim())
    .filter(Boolean)
    .map((line) => line.split(/\s+/));
}

/**
 * Line by line and word by word. The tolerance applies only where the expected number has a decimal point. With
 * `lenient`, 2.0 passes for 2.
 */
export function sameOutput(actual: string, expected: string, tolerance: number, lenient = false): boolean {
  const same = (got: string, wanted: string): boolean =>
    got === wanted ||
    (lenient && /^-?\d+\.0+$/.test(got) && got.split('.')[0] === wanted) ||
    (/^-?\d*\.\d+(e[-+]?\d+)?$/i.test(wanted) &&
      /^-?[\d.]+(e[-+]?\d+)?$/i.test(got) &&
      Math.abs(Number(got) - Number(wanted)) <= tolerance * Math.max(1, Math.abs(Number(wanted))));
  const got = words(actual);
  const wanted = words(expected);
  return (
    got.length === wanted.length &&
    wanted.every((line, i) => line.length === got[i]!.length && line.every((word, j) => same(got[i]![j]!, word)))
  );
}

/** A fresh sandbox for each case. The expected output never enters one. */
export async function runStdioCases(
  runtime: Runtime,
  code: string,
  cases: readonly StdioCase[],
  settings: Limits & { partial: boolean; tolerance: number; lenient: boolean },
): Promise<Outcome> {
  const outcome: Outcome = { passed: 0, total: cases.length };
  const program = runtime(code, settings);
  // As on a contest's judge, stdin is a file: programs ask for its size, seek in it and map it.
  const command = ['/bin/sh', '-c', 'exec "$@" < /dev/stdin', 'sh', ...program.command];
  for (const [index, { input, output }] of cases.entries()) {
    const run = await runSandboxed({ ...program, command, files: { ...program.files, '/dev/stdin': input } });
    if (run.ending === 'wall') return waitedTooLong(settings);
    const crash = breach(run, settings) ?? (run.exitCode === 0 ? undefined : crashOf(run));
    if (!crash && sameOutput(run.stdout, output, settings.tolerance, settings.lenient)) {
      outcome.passed++;
      continue;
    }
    outcome.failure ??= `case ${index + 1}: ${crash ?? 'wrong output'}`;
    // Stop after a run that was killed, or an infinite loop would use up the time limit again in every remaining case.
    if (!settings.partial || run.ending !== 'exited') break;
  }
  return outcome;
}
