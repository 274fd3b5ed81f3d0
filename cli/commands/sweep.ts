import { type Command, InvalidArgumentError } from 'commander';
import { jsonOption, repeatable, setOption, wholeNumber, withTemporalOptions, withWorkerOptions } from '../options.ts';

function seeds(text: string): number | number[] {
  if (/^\d+$/.test(text)) return Number(text);
  if (/^\d+,(\d+,?)*$/.test(text.replaceAll(' ', ''))) return text.match(/\d+/g)!.map(Number);
  throw new InvalidArgumentError('Give a count such as 3, or a list such as 4,5,6.');
}

export function register(program: Command): void {
  const command = program
    .command('sweep')
    .description('run a recipe for each setting of a grid and each seed, and compare; the same command resumes it')
    .argument('<recipe>', "a YAML or JSON file, or a shipped recipe's name")
    .addOption(repeatable('--grid <path=values>', 'YAML values to try, as in stages.rl.learningRate=1e-4,3e-4'))
    .option('--seeds <count or list>', 'such as 5, or 4,5,6 (default: 3)', seeds)
    .option('--concurrency <n>', 'the most runs in progress at once (default: 4)', wholeNumber)
    .option('--metric <name>', 'the score to compare (default: pass@1)')
    .option('--id <id>', "the sweep's id (default: the recipe's name and a hash of it and the grid)")
    .option('--no-upload', 'with --address, leave local paths as they are, for workers that share the disk')
    .option('--dry-run', 'check every setting, and print the runs and the stages that they share')
    .addOption(setOption())
    .addOption(jsonOption())
    .action(async (recipe, flags) => (await import('../actions/sweep.ts')).sweep(recipe, flags));
  withTemporalOptions(withWorkerOptions(command), 'use this Temporal server and its workers, in place of private ones');
}
