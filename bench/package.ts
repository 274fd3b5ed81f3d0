/**
 * Installs the package outside the checkout, from a tarball and from a git URL, and runs the examples of docs/sdk.md
 * there.
 */
import assert from 'node:assert/strict';
import { execFile, spawn } from 'node:child_process';
import { once } from 'node:events';
import { existsSync } from 'node:fs';
import { copyFile, mkdir, mkdtemp, readFile, rm, stat, writeFile } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { pathToFileURL } from 'node:url';
import { parseArgs, promisify } from 'node:util';
import type { RunResult } from '../core/runs/result.ts';
import { packageRoot } from '../infra/own-modules.ts';
import { tryPort } from '../infra/ports.ts';

const SHORTER = ['datasets.train.size=1000', 'datasets.test.size=20', 'stages.distill.steps=60', 'stages.rl.steps=4'];

// The environment of a new shell: without the settings that `npm run` passes down, or the checkout's programs on PATH.
const env: NodeJS.ProcessEnv = {
  ...Object.fromEntries(
    Object.entries(process.env).filter(
      ([name]) => !/^(npm_(?!config_registry)|INIT_CWD|TEMPER_(?!CACHE|LIB))/.test(name),
    ),
  ),
  PATH: process.env.PATH?.split(':')
    .filter((folder) => !folder.includes('node_modules'))
    .join(':'),
};

async function output(cwd: string, [program, ...args]: string[], more = {}): Promise<string> {
  console.error(`  ${program} ${args.join(' ')}`);
  const options = { cwd, env: { ...env, ...more }, timeout: 20 * 60_000 };
  const { stdout } = await promisify(execFile)(program!, args, options).catch((error) => {
    throw new Error(`${error.message}\n${error.stdout}`);
  });
  return stdout.trim();
}

/** Writes out each block of the manual that starts with a file's name. */
async function writeExamples(project: string): Promise<string[]> {
  const manual = await readFile(join(project, 'node_modules/temper-pipeline/docs/sdk.md'), 'utf8');
  const blocks = [...manual.matchAll(/^```\w+\n(?:\/\/|#) (\w+\.\w+)\n(.*?)^```/gms)];
  for (const [, name, source] of blocks) await writeFile(join(project, name!), source!);
  return blocks.map(([, name]) => name!);
}

async function withDevServer<T>(project: string, work: (address: string) => Promise<T>): Promise<T> {
  const port = await tryPort(0);
  const args = ['dev', '--port', String(port), '--ui-port', '0'];
  const dev = spawn('node_modules/.bin/temper', args, { cwd: project, env, stdio: ['ignore', 'pipe', 'inherit'] });
  const ended = once(dev, 'close');
  try {
    await Promise.race([once(dev.stdout, 'data'), ended]);
    return await work(`127.0.0.1:${port}`);
  } finally {
    dev.kill();
    await ended;
  }
}

async function tryOut(project: string, source: string) {
  await mkdir(project);
  await writeFile(join(project, 'package.json'), '{ "private": true }');
  const run = (command: string, more = {}) => output(project, command.split(' '), more);
  const json = async (command: string): Promise<RunResult> => JSON.parse(await run(`${command} --json`));
  await output(project, ['npm', 'install', '--no-audit', '--no-fund', '--prefer-offline', source]);

  const quickstart = await json(`npx --no temper run quickstart --set ${SHORTER.join(' --set ')}`);
  assert.equal(quickstart.status, 'completed');
  assert.ok(existsSync(quickstart.report));

  const scripts = (await writeExamples(project)).filter((name) => name.endsWith('.mts'));
  const tsc = [process.execPath, join(packageRoot, 'node_modules/typescript/bin/tsc')];
  await output(project, [...tsc, '--noEmit', '--strict', '--skipLibCheck', '--module', 'nodenext', ...scripts]);

  const printed = (await run('npx --no tsx train.mts')).split('\n').map((line) => line.split(' '));
  const ownVerifier: Record<string, number> = Object.fromEntries(printed.map(([stage, at]) => [stage, Number(at)]));
  assert.ok(ownVerifier.rl! > ownVerifier.base!, `The model did not learn to be brief: ${printed}`);

  const words = await json('npx --no temper run words.yaml --plugin words.mts');
  assert.match(String(words.stages[0]!.summary.stoppedEarly), /low enough/);
  // In a project that is not an ES module package, a .ts file is CommonJS.
  await copyFile(join(project, 'words.mts'), join(project, 'words.ts'));
  assert.match(await run('npx --no temper methods --plugin words.ts'), /^stop-at /m);
  assert.ok(
    existsSync(await withDevServer(project, (address) => run('npx --no tsx steer.mts', { TEMPORAL_ADDRESS: address }))),
  );
  return { quickstartSha256: quickstart.model!.sha256, ownVerifier };
}

export async function run(args: string[]): Promise<Record<string, unknown>> {
  const { values } = parseArgs({ args, options: { 'no-download': { type: 'boolean' } } });
  // This makes tfjs-node's install script fail before it connects, so npm drops that optional dependency.
  if (values['no-download']) env.TFJS_NODE_BASE_URI = 'none://none/';
  const folder = await mkdtemp(join(tmpdir(), 'temper-package-'));
  try {
    const packed = await output(packageRoot, ['npm', 'pack', '--silent', '--pack-destination', folder]);
    const tarball = join(folder, packed.split('\n').at(-1)!);
    const pack = await tryOut(join(folder, 'pack'), tarball);
    const git = await tryOut(join(folder, 'git'), `git+${pathToFileURL(packageRoot)}`);
    const figures = { tarballBytes: (await stat(tarball)).size, pack, git };
    console.error(figures);
    return figures;
  } finally {
    await rm(folder, { recursive: true, force: true });
  }
}
