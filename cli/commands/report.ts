import { existsSync } from 'node:fs';
import { mkdir, writeFile } from 'node:fs/promises';
import { dirname } from 'node:path';
import type { Command } from 'commander';
import { codeOf, InputError } from '../../core/errors.ts';
import { outputPath } from '../../infra/files.ts';
import { jsonOption, storeOption } from '../options.ts';

/** Writes a file that the user asked for, and returns its full path. */
export async function writeOutput(file: string, body: Uint8Array | string): Promise<string> {
  const path = outputPath(file);
  try {
    await mkdir(dirname(file), { recursive: true });
    await writeFile(file, body);
    return path;
  } catch (error) {
    throw new InputError(`Cannot write the file ${file} (${codeOf(error)}). Choose another place.`);
  }
}

async function report(id: string, flags: { store: string; out?: string; json?: boolean }): Promise<void> {
  const { openStore } = await import('../../store/open-store.ts');
  const { viewRun } = await import('../../store/log/run-view.ts');
  const store = await openStore(flags.store);
  const { withDamageShown } = await import('../../store/log/damage.ts');
  const stored = await viewRun(store, id);
  const view = await withDamageShown(store, stored);
  let file = view.status === stored.status ? view.close?.report : undefined;
  if (flags.out !== undefined || file === undefined || !file.startsWith(store.location) || !existsSync(file)) {
    const { reportPage } = await import('../../report/page.ts');
    const { readHistories } = await import('../../report/metrics.ts');
    const page = await reportPage(store, view, await readHistories(store, view));
    if (flags.out === '-') return void process.stdout.write(page);
    file = await writeOutput(flags.out ?? `${id.replace(/[^\w-]/g, '_')}-report.html`, page);
  }
  console.log(flags.json ? JSON.stringify({ id, status: view.status, report: file }) : file);
}

export function register(program: Command): void {
  program
    .command('report')
    .description("print the path of a run's HTML report, making one if the run has not ended or is on S3")
    .argument('<id>')
    .option('--out <file>', 'make the report afresh, in this file (- for stdout)')
    .addOption(storeOption())
    .addOption(jsonOption())
    .action(report);
}
