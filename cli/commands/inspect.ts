import type { Command } from 'commander';
import { jsonOption, storeOption } from '../options.ts';

export function register(program: Command): void {
  const command = (name: string, description: string): Command =>
    program.command(name).description(description).addOption(storeOption()).addOption(jsonOption());
  command('list', 'list the runs in a store').action(async (flags) =>
    (await import('../actions/inspect.ts')).listRuns(flags),
  );
  command('status', "show a run's stages and scores")
    .argument('<id>')
    .action(async (id, flags) => (await import('../actions/inspect.ts')).showStatus(id, flags));
  command('watch', 'follow a run until it ends')
    .argument('<id>')
    .action(async (id, flags) => (await import('../actions/inspect.ts')).watchRun(id, flags));
}
