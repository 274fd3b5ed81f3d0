import { existsSync } from 'node:fs';
import { mkdir, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { ensureCondaPackages } from './conda.ts';
import { announce } from './install-once.ts';
import { findProgram, runProgram } from './programs.ts';

export const TFJS_PACKAGE = '@tensorflow/tfjs-node-gpu';
export const TFJS_VERSION = '4.22.0';
/** Where the package looks for its addon. */
export const BINDING = join('lib', 'napi-v8', 'tfjs_binding.node');

const isMac = process.platform === 'darwin';

/**
 * Installs a separate copy of the package, since npm removes the project's copy when its download of libtensorflow
 * fails.
 */
async function fetchPackage(folder: string): Promise<void> {
  const npm = findProgram('npm');
  if (!npm) throw new Error('there is no npm on PATH');
  announce(`fetching ${TFJS_PACKAGE} ${TFJS_VERSION} with npm (once)`);
  const dependencies = { [TFJS_PACKAGE]: TFJS_VERSION, 'node-api-headers': '^1.1.0' };
  await writeFile(join(folder, 'package.json'), JSON.stringify({ private: true, dependencies }));
  const flags = ['--ignore-scripts', '--prefer-offline', '--no-audit', '--no-fund', '--no-global', '--loglevel=error'];
  await runProgram(npm, ['install', '--prefix', folder, ...flags], { cwd: folder });
}

async function ensureCompiler(): Promise<string> {
  const onPath = findProgram(...(process.env.CXX ? [process.env.CXX] : []), 'g++', 'clang++', 'c++');
  if (onPath) return onPath;
  try {
    return join(await ensureCondaPackages('compiler', ['cxx-compiler']), 'bin', 'c++');
  } catch (cause) {
    throw new Error('there is no C++ compiler (g++ or clang++) on PATH, and conda-forge could not supply one', {
      cause,
    });
  }
}

/** Compiles the package's addon in `folder` against the libtensorflow under `prefix`. Returns the package's folder. */
export async function buildBinding(folder: string, prefix: string): Promise<string> {
  const compiler = await ensureCompiler();
  await fetchPackage(folder);
  const packageFolder = join(folder, 'node_modules', TFJS_PACKAGE);
  const libraries = join(prefix, 'lib');
  const includes = [join(folder, 'node_modules', 'node-api-headers', 'include'), join(prefix, 'include')];
  announce(`compiling TensorFlow's Node binding against ${prefix} (once)`);
  await mkdir(join(packageFolder, BINDING, '..'), { recursive: true });
  const args = [
    ...['-std=c++17', '-O2', '-w', '-shared', '-fPIC', '-DNAPI_VERSION=8', '-DNODE_GYP_MODULE_NAME=tfjs_binding'],
    ...includes.map((include) => `-I${include}`),
    ...['binding/tfjs_backend.cc', 'binding/tfjs_binding.cc', '-o', BINDING],
    ...[`-L${libraries}`, `-Wl,-rpath,${libraries}`, '-ltensorflow', '-ltensorflow_framework'],
    ...(isMac ? ['-undefined', 'dynamic_lookup'] : []),
  ];
  await runProgram(compiler, args, { cwd: packageFolder });
  return packageFolder;
}

/** A conda build needs its own, newer libstdc++, and Node would load the system's first. */
export function environmentFor(prefix: string): Record<string, string> {
  const runtime = join(prefix, 'lib', 'libstdc++.so.6');
  return existsSync(runtime) ? { LD_PRELOAD: runtime } : {};
}

// The package calls two functions that Node 23 removed.
const PROBE = `
  const util = require('node:util');
  util.isNullOrUndefined ??= (value) => value === null || value === undefined;
  util.isArray ??= Array.isArray;
  try {
    const tf = require(process.argv[1]);
    const product = tf.matMul([[2, 3]], [[4], [5]]).dataSync()[0];
    if (product !== 23) throw new Error('a matrix product came out wrong');
    const { binding, isUsingGpuDevice } = tf.backend();
    console.log(JSON.stringify({ version: binding.TF_Version, gpu: Boolean(isUsingGpuDevice) }));
  } catch (error) {
    console.error(error.message);
    process.exit(1);
  }`;

/** Runs one op in a process of its own, since a bad library can crash it. */
export async function probeBinding(
  packageFolder: string,
  env: Record<string, string>,
): Promise<{ version: string; gpu: boolean }> {
  const output = await runProgram(process.execPath, ['--input-type=commonjs', '--eval', PROBE, packageFolder], {
    env: { ...env, TF_CPP_MIN_LOG_LEVEL: '2', TF_FORCE_GPU_ALLOW_GROWTH: 'true' },
  });
  return JSON.parse(output.trim().split('\n').at(-1)!);
}
