import type { Command } from 'commander';
import { jsonOption, pluginOption } from '../options.ts';
import { table } from '../table.ts';

interface Entry {
  name: string;
  hooks: string[];
  summary: string;
}

const STAGE_METHODS: Entry[] = [
  {
    name: 'relex',
    hooks: ['extrapolate'],
    summary: "Follow each tensor's main direction of change, fitted over all snapshots",
  },
  {
    name: 'linear-extrapolate',
    hooks: ['extrapolate'],
    summary: 'Extend the line from the starting weights through the trained ones',
  },
];

async function catalogue(plugins: string[]): Promise<Entry[]> {
  const [{ loadPlugins }, { allMethods }, { verifiers }, { environments }, { CURATION_SUMMARIES }] = await Promise.all([
    import('../../infra/plugins.ts'),
    import('../../methods/registry.ts'),
    import('../../verifiers/registry.ts'),
    import('../../datasets/environments/registry.ts'),
    import('../../core/curate-spec.ts'),
  ]);
  const methods = allMethods((await loadPlugins(plugins)).methods);
  const generated = await environments(plugins);
  const checks = (await verifiers(plugins)).filter(
    ({ name }) => !generated.some((environment) => environment.name === name),
  );
  return [
    ...methods.map(({ name, hooks, summary = '' }) => ({ name, hooks: Object.keys(hooks), summary })),
    ...STAGE_METHODS,
    ...Object.entries(CURATION_SUMMARIES).map(([name, summary]) => ({ name, hooks: ['curate'], summary })),
    ...checks.map(({ name, summary = '' }) => ({ name, hooks: ['verifier'], summary })),
    ...generated.map(({ name, summary = '' }) => ({ name, hooks: ['environment', 'verifier'], summary })),
  ];
}

export function register(program: Command): void {
  program
    .command('methods')
    .description('list the methods, curation steps, verifiers and environments that a recipe can name')
    .addOption(pluginOption())
    .addOption(jsonOption())
    .action(async ({ plugin, json }) => {
      const entries = await catalogue(plugin);
      const rows = entries.map(({ name, hooks, summary }) => [name, hooks.join(', '), summary]);
      console.log(json ? JSON.stringify(entries) : table([['NAME', 'USED AS', 'SUMMARY'], ...rows]));
    });

  program
    .command('schema')
    .description('print the JSON Schema of recipes, for editors')
    .action(async () =>
      console.log(JSON.stringify((await import('../../core/recipe.ts')).recipeJsonSchema(), null, 2)),
    );
}
