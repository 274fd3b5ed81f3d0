/** The calculator, but for the calls at which it kills its own process: between two turns of an episode, with no notice. */
import { existsSync, readdirSync, rmSync } from 'node:fs';
import { join } from 'node:path';
import type { Plugin } from '../../core/interfaces/plugin.ts';
import { calculator } from '../../datasets/tools/calculator.ts';

/** Holds a file for each kill to come, named by how many calls the process takes first. */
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
