import { once } from 'node:events';
import { statSync } from 'node:fs';
import { resolve } from 'node:path';
import type { Command } from 'commander';
import { InputError } from '../../core/errors.ts';
import { endpointsOption, jsonOption, pluginOption, repeatable, storeOption } from '../options.ts';
import type { JudgingFlags } from '../verifier-pool.ts';

interface Flags extends JudgingFlags {
  verifier: string;
  option: string[];
}

/** The options that `--option KEY=VALUE` gives. A value is YAML. */
export async function optionsOf(assignments: readonly string[]): Promise<Record<string, unknown>> {
  if (assignments.length === 0) return {};
  const { parse } = await import('yaml');
  const entries = assignments.map((assignment) => {
    const [, key, value] = /^(\w+)=(.+)$/s.exec(assignment) ?? [];
    if (!key || !value) throw new InputError(`--option ${assignment}: write it as KEY=VALUE.`);
    try {
      return [key, parse(value)];
    } catch {
      throw new InputError(`--option ${assignment}: the value is not YAML. Put it in quotes.`);
    }
  });
  return Object.fromEntries(entries);
}

async function verify(file: string, flags: Flags): Promise<void> {
  if (statSync(file, { throwIfNoEntry: false })?.isDirectory() ?? true)
    throw new InputError(`There is no file ${file}.`);
  const [{ withVerifiers }, { verifyFile }, { withDatabases }, { Access }] = await Promise.all([
    import('../verifier-pool.ts'),
    import('../../verifiers/verify-file.ts'),
    import('../../datasets/default-verifier.ts'),
    import('../../infra/access.ts'),
  ]);
  const named = { ...(await optionsOf(flags.option)), name: flags.verifier };
  const spec = withDatabases(named, resolve(file), new Access('anything'));
  // A reader such as `head` may close the pipe early.
  process.stdout.on('error', (error: NodeJS.ErrnoException) => process.exit(error.code === 'EPIPE' ? 0 : 1));
  const counts = { correct: 0, wrong: 0, error: 0 };
  await withVerifiers(spec, flags, async (pool) => {
    for await (const verdicts of verifyFile(file, spec, pool)) {
      for (const { verdict } of verdicts) counts[verdict]++;
      const lines = verdicts.map((verdict) => `${JSON.stringify(verdict)}\n`);
      if (!process.stdout.write(lines.join(''))) await once(process.stdout, 'drain');
    }
  });
  // If no row was graded, the verifier's name and options were never checked, so check them now. Skip this with
  // plug-ins, which are not loaded in this process since they may print to stdout.
  if (counts.correct + counts.wrong === 0 && flags.plugin.length === 0) {
    await (await import('../../verifiers/registry.ts')).checkVerifier(spec, []);
  }
  console.error(`${counts.correct} correct, ${counts.wrong} wrong, ${counts.error} not checked (error)`);
}

export function register(program: Command): void {
  program
    .command('verify')
    .description('grade responses: one JSON verdict per row, in order')
    .argument('<file>', 'JSONL of dataset rows, each with a "response"')
    .requiredOption('--verifier <name>', 'math, python or any other that `temper methods` lists')
    .addOption(repeatable('--option <key=value>', "one of the verifier's options, as in format=boxed"))
    .addOption(pluginOption())
    .addOption(endpointsOption())
    .addOption(storeOption().hideHelp())
    .addOption(jsonOption().hideHelp())
    .action(verify);
}
