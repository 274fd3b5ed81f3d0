/** Finds or makes the Python that runs the engine. It is the worker's choice: a recipe cannot name a program. */
import { readFileSync } from 'node:fs';
import { dirname, join, resolve } from 'node:path';
import { InputError } from '../../core/errors.ts';
import { sha256 } from '../../infra/files.ts';
import { ownModule } from '../../infra/own-modules.ts';
import { ensureCondaPackages } from '../../infra/toolchain/conda.ts';
import { hasNvidiaGpu } from '../../infra/toolchain/gpu.ts';
import { announce, installed, installOnce } from '../../infra/toolchain/install-once.ts';
import { findProgram, runProgram } from '../../infra/toolchain/programs.ts';
import { ensureByAnyRoute, findByAnyRoute, type Route } from '../../infra/toolchain/routes.ts';

/** Holds the package `temper_torch`. A build copies it along with this file. */
export const pythonFolder: string = dirname(ownModule('engines/torch/python'));
export const requirementsFile: string = join(pythonFolder, 'requirements.txt');

/** PyPI's build for Linux brings gigabytes of CUDA, which a machine without a GPU can do without. */
const CPU_BUILD = ['python=3.13', 'pip', 'pytorch-cpu=2.14.1'];

const requirements = (): string[] => readFileSync(requirementsFile, 'utf8').trim().split('\n');
const keyOf = (name: string): string =>
  `torch-${name}-${sha256([...CPU_BUILD, ...requirements()].join()).slice(0, 12)}`;

async function installPackages(python: string, packages: string[]): Promise<string> {
  const uv = findProgram('uv');
  announce(`installing ${packages.join(', ')} with ${uv ? 'uv' : 'pip'} (once)`);
  // Where bytecode cannot be written later, as in an image, every start would compile the libraries again.
  if (uv) await runProgram(uv, ['pip', 'install', '--quiet', '--compile-bytecode', '--python', python, ...packages]);
  else await runProgram(python, ['-m', 'pip', 'install', '--quiet', ...packages]);
  return python;
}

async function installCpuBuild(): Promise<string> {
  const prefix = await ensureCondaPackages(keyOf('base'), CPU_BUILD);
  const others = requirements().filter((line) => !line.startsWith('torch=='));
  return installPackages(join(prefix, 'bin', 'python'), others);
}

async function installFromPypi(folder: string): Promise<string> {
  const [prefix, uv, python] = [join(folder, 'env'), findProgram('uv'), findProgram('python3')];
  if (uv) await runProgram(uv, ['venv', '--quiet', '--python', '>=3.11', prefix]);
  else if (python) await runProgram(python, ['-m', 'venv', prefix]);
  else throw new Error('there is no python3 or uv on PATH');
  return installPackages(join(prefix, 'bin', 'python'), requirements());
}

function route(name: string, install: (folder: string) => Promise<string>): Route<string> {
  const key = keyOf(name);
  return { name, find: () => installed<string>(key), install: () => installOnce(key, install) };
}

function routes(): Route<string>[] {
  const pypi = route('pypi', installFromPypi);
  if (hasNvidiaGpu() || process.platform !== 'linux') return [pypi];
  return [route('conda-forge', installCpuBuild), pypi];
}

/** What `ensurePython` would return at once, if anything. Installs nothing. */
export function findPython(): string | undefined {
  const named = process.env.TEMPER_PYTHON;
  if (!named) return findByAnyRoute(routes());
  const found = findProgram(named.includes('/') ? resolve(named) : named);
  if (found) return found;
  throw new InputError(
    `TEMPER_PYTHON is ${named}, but there is no such program. Name a Python 3.11 or later, or unset it to let Temper make an environment.`,
  );
}

export async function ensurePython(): Promise<string> {
  const fix = `Install Python 3.11 or later, or set TEMPER_PYTHON to one that has the packages in ${requirementsFile}.`;
  return findPython() ?? ensureByAnyRoute('PyTorch', routes(), fix);
}
