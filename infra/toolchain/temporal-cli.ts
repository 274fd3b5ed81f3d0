import { existsSync, readdirSync, statSync } from 'node:fs';
import { join } from 'node:path';
import { ownExecArgv, ownModule } from '../own-modules.ts';
import { ensureCondaPackages } from './conda.ts';
import { announce, installed, installOnce } from './install-once.ts';
import { findProgram, runProgram } from './programs.ts';
import { ensureByAnyRoute, findByAnyRoute, type Route } from './routes.ts';

export const TEMPORAL_CLI_FIX: string =
  'Put the Temporal CLI on PATH (https://docs.temporal.io/cli), or install micromamba (or mamba or conda) and run ' +
  'this again. To use a Temporal server that is already running, pass --address.';

export interface Downloader {
  /** Node's arguments for a script that downloads into the folder given after them. */
  script: string[];
  /**
   * How long the download may go without writing, after its first write. Otherwise an unresponsive network would block
   * it for minutes.
   */
  stallMs: number;
}

const sdkDownloader = (): Downloader => ({
  script: [...ownExecArgv(), ownModule('infra/toolchain/temporal-download')],
  stallMs: 10_000,
});

function bytesIn(folder: string): number {
  const sizes = readdirSync(folder).map((name) => statSync(join(folder, name), { throwIfNoEntry: false })?.size ?? 0);
  return sizes.reduce((sum, size) => sum + size, 0);
}

async function download(folder: string, { script, stallMs }: Downloader): Promise<string> {
  announce("downloading the Temporal CLI with Temporal's SDK (once)");
  const stalled = new AbortController();
  let bytes = 0;
  let lastWrite = performance.now();
  const watch = setInterval(() => {
    const before = bytes;
    bytes = bytesIn(folder);
    if (bytes === 0 || bytes !== before) lastWrite = performance.now();
    else if (performance.now() - lastWrite > stallMs) stalled.abort();
  }, stallMs / 10);
  try {
    await runProgram(process.execPath, [...script, folder], { signal: stalled.signal });
  } catch (error) {
    throw stalled.signal.aborted ? new Error(`nothing arrived for ${stallMs / 1000} s`) : error;
  } finally {
    clearInterval(watch);
  }
  const name = readdirSync(folder).find((file) => file.startsWith('temporal') && !file.endsWith('.downloading'));
  if (!name) throw new Error('the download produced no program');
  await runProgram(join(folder, name), ['--version']);
  return join(folder, name);
}

const onPath: Route<string> = {
  name: 'PATH',
  find: () => findProgram('temporal'),
  install: () => Promise.reject(new Error('there is no temporal program on it')),
};

const fromCondaForge: Route<string> = {
  name: 'conda-forge',
  find() {
    const prefix = installed<string>('temporal-conda-forge');
    const program = prefix && join(prefix, 'bin', 'temporal');
    return program && existsSync(program) ? program : undefined;
  },
  install: async () => join(await ensureCondaPackages('temporal-conda-forge', ['temporalio-cli']), 'bin', 'temporal'),
};

function routesWith(downloader: Downloader): Route<string>[] {
  const fromSdk: Route<string> = {
    name: "the SDK's download",
    find: () => installed('temporal-download'),
    install: () => installOnce('temporal-download', (folder) => download(folder, downloader)),
  };
  return [onPath, fromSdk, fromCondaForge];
}

/** What `ensureTemporalCli` would return at once, if anything. Installs nothing. */
export function findTemporalCli(): string | undefined {
  return findByAnyRoute(routesWith(sdkDownloader()));
}

/** The path of the `temporal` program. Installs at most once. */
export function ensureTemporalCli(downloader: Downloader = sdkDownloader()): Promise<string> {
  return ensureByAnyRoute('the Temporal CLI', routesWith(downloader), TEMPORAL_CLI_FIX);
}
