import { resolve } from 'node:path';
import type { Command } from 'commander';
import type { Task } from '../../core/text/task.ts';
import type { Audit, AuditCounts } from '../../verifiers/audit.ts';
import { endpointsOption, jsonOption, pluginOption, repeatable, storeOption } from '../options.ts';
import type { JudgingFlags } from '../verifier-pool.ts';
import { pinFiles, readFiles, setOption, specOf } from './data.ts';
import { optionsOf } from './verify.ts';

interface Flags extends JudgingFlags {
  verifier: string;
  option: string[];
  set: string[];
  limit?: string;
  json?: boolean;
}

const PROBLEMS = { falseRejections: 'rejected', falseAcceptances: 'accepted', errors: 'error on' };

function summary(audit: Audit): string {
  const headings = ['cases', 'false rejections', 'false acceptances', 'errors'];
  const line = (kind: string, cells: (string | number)[]): string =>
    [kind.padEnd(24), ...cells.map((cell, i) => `${cell}`.padStart(headings[i]!.length + 2))].join('');
  const row = ([kind, counts]: [string, AuditCounts]): string =>
    line(kind, [counts.cases, counts.falseRejections, counts.falseAcceptances, counts.errors]);
  const examples = audit.examples.map(({ id, kind, problem, answer, response, reason }) => {
    const shown = `${PROBLEMS[problem]} ${JSON.stringify(response)} for ${JSON.stringify(answer)}`;
    return `${id} (${kind}): ${shown}${reason ? `: ${reason}` : ''}`;
  });
  const verdict = `${audit.affected.length} of ${audit.tasks} tasks are affected; ${audit.uncheckable.length} cannot be checked.`;
  return [
    line('kind', headings),
    ...Object.entries(audit.kinds).map(row),
    row(['all', audit]),
    '',
    ...examples,
    verdict,
  ].join('\n');
}

async function audit(paths: string[], flags: Flags): Promise<void> {
  const [{ auditVerifier, withoutFormat }, { withVerifiers }, { withDatabases }, { Access }] = await Promise.all([
    import('../../verifiers/audit.ts'),
    import('../verifier-pool.ts'),
    import('../../datasets/default-verifier.ts'),
    import('../../infra/access.ts'),
  ]);
  const verifier = withoutFormat({ ...(await optionsOf(flags.option)), name: flags.verifier });
  const dataset = await pinFiles({ ...(await specOf(paths, flags)), verifier });
  const spec = withDatabases(verifier, resolve(dataset.files[0]!.location), new Access('anything'));
  const tasks: Task[] = [];
  for await (const task of readFiles(dataset)) tasks.push(task);
  await withVerifiers(spec, flags, async (pool) => {
    const result = await auditVerifier(
      tasks,
      (cases) =>
        pool.verify(
          spec,
          cases.map(({ task, response }) => ({ ...task, response })),
        ),
      spec,
    );
    console.log(flags.json ? JSON.stringify(result) : summary(result));
  });
}

export function register(program: Command): void {
  program
    .command('verifier-audit')
    .description(
      "try a verifier on a data set's own answers, on equivalent forms, on near misses and on prompt injections",
    )
    .argument('<file...>', 'files, folders, globs, s3:// or hf://datasets/ URLs')
    .requiredOption('--verifier <name>', 'math, python or any other that `temper methods` lists')
    .addOption(repeatable('--option <key=value>', "one of the verifier's options, as in tolerance=0.01"))
    .addOption(setOption())
    .option('--limit <count>', 'try only this many tasks, from the start')
    .addOption(pluginOption())
    .addOption(endpointsOption())
    .addOption(storeOption().hideHelp())
    .addOption(jsonOption())
    .action(audit);
}
