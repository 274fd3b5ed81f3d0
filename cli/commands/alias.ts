import type { Command } from 'commander';
import { jsonOption, repeatable, storeOption, wholeNumber, withTemporalOptions } from '../options.ts';

export function register(program: Command): void {
  const alias = program.command('alias').description('list aliases, read their history and lineage, and roll back');
  const load = () => import('../actions/alias.ts');
  const command = (name: string, description: string): Command =>
    alias.command(name).description(description).addOption(storeOption()).addOption(jsonOption());
  command('list', 'the aliases in a store, each with its model').action(async (flags) =>
    (await load()).listAliases(flags),
  );
  command('history', 'every model that an alias has named, and why it moved')
    .argument('<name>')
    .action(async (name, flags) => (await load()).showHistory(name, flags));
  command('lineage', 'the stages that made a model, back to its base')
    .argument('<name>', 'an alias, or a model as run:ID/STAGE')
    .action(async (name, flags) => (await load()).showLineage(name, flags));
  withTemporalOptions(
    command('rollback', 'point an alias at an earlier version, as a new version, and tell its webhooks'),
    'the Temporal server whose workers hold the webhooks',
  )
    .argument('<name>')
    .option('--to <version>', 'default: the version before the present model', wholeNumber)
    .addOption(
      repeatable('--webhook <name=url>', 'tell this webhook from here, with no worker (or set TEMPER_WEBHOOK_NAME)'),
    )
    .action(async (name, flags) => (await load()).rollBack(name, flags));
}
