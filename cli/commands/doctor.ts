import { type Command, Option } from 'commander';
import { withoutSecrets } from '../../infra/secrets.ts';
import type { CheckUp, Finding } from '../actions/doctor.ts';
import { jsonOption, storeOption } from '../options.ts';

interface Flags {
  store: string;
  install?: boolean;
  engine: CheckUp['engine'];
  json?: boolean;
}

function describe({ name, ok, required, detail, fix }: Finding): string {
  const lead = `${(ok ? 'ok' : required ? 'MISSING' : 'absent').padEnd(9)}${name.padEnd(12)}`;
  return lead + [detail, ...(fix ? [fix] : [])].join('\n').replaceAll('\n', `\n${' '.repeat(lead.length)}`);
}

async function doctor({ store, install = false, engine, json }: Flags): Promise<void> {
  const { checkUp } = await import('../actions/doctor.ts');
  const checks = await checkUp({ store, install, engine });
  const ok = checks.every((check) => check.ok || !check.required);
  console.log(withoutSecrets(json ? JSON.stringify({ ok, checks }, null, 2) : checks.map(describe).join('\n')));
  if (!ok) process.exitCode = 1;
}

export function register(program: Command): void {
  program
    .command('doctor')
    .description('say what is installed and what is missing, with the fix')
    .option('--install', 'first install the Temporal CLI and the engine, as a run would')
    .addOption(new Option('--engine <kind>', 'the engine that has to work').choices(['tfjs', 'torch']).default('tfjs'))
    .addOption(storeOption())
    .addOption(jsonOption())
    .action(doctor);
}
