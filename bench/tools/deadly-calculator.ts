/** A calculator tool that kills its own process at chosen calls, to interrupt an episode between two turns. */
import { existsSync, readdirSync, rmSync } from 'node:fs';
import { join } from 'node:path';
import type { Plugin } from '../../core/interfaces/plugin.ts';
import { calculator } from '../../datasets/tools/calculator.ts';

/** Holds a file for each remaining kill, named by the number of the call at which it happens. */
const folder = process.env.TEMPER_BENCH_KILLS ?? '';
const due = existsSync(folder) ? Math.min(...readdirSync(folder).map(Number)) : undefined;
let calls = 0;

const run: typeof calculator.run = (input) => {
  if (++calls === due) {
    rmSync(join(folder, String(due)));
    process.kill(process.pid, 'SIGKILL');
  }
  return calculator.run(input);
};

export default { tools: [{ ...calculator, run }] } satisfies Plugin;
