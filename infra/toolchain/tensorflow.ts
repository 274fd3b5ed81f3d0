import { existsSync, readdirSync, statSync } from 'node:fs';
import { createRequire } from 'node:module';
import { dirname, join, resolve } from 'node:path';
import { sha256 } from '../files.ts';
import { ensureCondaPackages } from './conda.ts';
import { hasNvidiaGpu } from './gpu.ts';
import { announce, installed, installOnce } from './install-once.ts';
import { ensureByAnyRoute, findByAnyRoute, type Route } from './routes.ts';
import {
  BINDING,
  buildBinding,
  environmentFor,
  probeBinding,
  TFJS_PACKAGE,
  TFJS_VERSION,
} from './tensorflow-binding.ts';

export interface TensorflowInstall {
  /** A working @tensorflow/tfjs-node-gpu to require(). It may bring its own copy of tfjs-core. */
  packageFolder: string;
  /** The environment variables that a process needs in order to load it. */
  env: Record<string, string>;
  route: 'stock' | 'named' | 'conda-forge';
  /** The version of libtensorflow. */
  version: string;
  /** Whether it found a GPU when it was set up. */
  cuda: boolean;
}

/** What the choice of route depends on, besides PATH and the cache. */
export interface TensorflowHost {
  /** The package as npm installed it, if npm kept it. */
  stockFolder: string | undefined;
  /** TEMPER_LIBTENSORFLOW. */
  named: string | undefined;
  gpu: boolean;
}

const CONDA_VERSION = '2.19';

export const TENSORFLOW_FIX: string =
  'Install micromamba (or mamba or conda) and run this again. Or install g++, unpack the TensorFlow C library ' +
  '(https://www.tensorflow.org/install/lang_c) and set TEMPER_LIBTENSORFLOW to the folder that holds its lib/ and include/.';

function thisHost(): TensorflowHost {
  let stockFolder: string | undefined;
  try {
    stockFolder = dirname(createRequire(import.meta.url).resolve(`${TFJS_PACKAGE}/package.json`));
  } catch {
    // npm removes an optional dependency whose install script fails.
  }
  return { stockFolder, named: process.env.TEMPER_LIBTENSORFLOW || undefined, gpu: hasNvidiaGpu() };
}

/**
 * The name under which an install is cached. It changes when one of `files` is replaced, so the install is then redone.
 */
function cacheName(route: string, gpu: boolean, files: string[]): string {
  const stamps = files.map((file) => [file, statSync(file, { throwIfNoEntry: false })?.mtimeMs]);
  const identity = JSON.stringify([TFJS_VERSION, process.platform, process.arch, gpu, stamps]);
  return `tensorflow-${route}-${sha256(identity).slice(0, 8)}`;
}

function cachedRoute(
  name: string,
  key: string,
  install: (folder: string) => Promise<TensorflowInstall>,
): Route<TensorflowInstall> {
  return { name, find: () => installed(key), install: () => installOnce(key, install) };
}

async function compile(folder: string, prefix: string, route: TensorflowInstall['route']): Promise<TensorflowInstall> {
  const packageFolder = await buildBinding(folder, prefix);
  const env = environmentFor(prefix);
  const { version, gpu } = await probeBinding(packageFolder, env);
  announce(`TensorFlow ${version} is ready, on the ${gpu ? 'GPU' : 'CPU'}`);
  return { packageFolder, env, route, version, cuda: gpu };
}

function stockRoute({ stockFolder, gpu }: TensorflowHost, needsGpu: boolean): Route<TensorflowInstall> {
  const binding = stockFolder ? [join(stockFolder, BINDING)] : [];
  return cachedRoute(
    `npm's ${TFJS_PACKAGE}${needsGpu ? ', on the GPU' : ''}`,
    cacheName(needsGpu ? 'stock-gpu' : 'stock', gpu, binding),
    async () => {
      if (!stockFolder || !existsSync(binding[0]!)) throw new Error('its install script failed or was not run');
      const probe = await probeBinding(stockFolder, {});
      if (needsGpu && !probe.gpu) throw new Error('it does not find the GPU (it needs CUDA 11 and cuDNN 8)');
      return { packageFolder: stockFolder, env: {}, route: 'stock', version: probe.version, cuda: probe.gpu };
    },
  );
}

function namedRoute(prefix: string, gpu: boolean): Route<TensorflowInstall> {
  const lib = join(prefix, 'lib');
  const libraries = (existsSync(lib) ? readdirSync(lib) : []).filter((name) => name.startsWith('libtensorflow.'));
  const files = [join(prefix, 'include', 'tensorflow', 'c', 'c_api.h'), ...libraries.map((name) => join(lib, name))];
  return cachedRoute(`TEMPER_LIBTENSORFLOW=${prefix}`, cacheName('named', gpu, files), (folder) => {
    if (libraries.length === 0) throw new Error('it has no lib/libtensorflow.so');
    if (!existsSync(files[0]!)) throw new Error('it has no include/tensorflow/c/c_api.h');
    return compile(folder, prefix, 'named');
  });
}

function condaRoute(build: 'cpu' | 'cuda'): Route<TensorflowInstall> {
  const library = `libtensorflow-${CONDA_VERSION}-${build}`;
  const key = cacheName(`${CONDA_VERSION}-${build}`, build === 'cuda', []);
  return cachedRoute(`conda-forge's ${build.toUpperCase()} build`, key, async (folder) => {
    const prefix = await ensureCondaPackages(library, [`libtensorflow=${CONDA_VERSION}.*=${build}*`]);
    return compile(folder, prefix, 'conda-forge');
  });
}

function routesFor(host: TensorflowHost): Route<TensorflowInstall>[] {
  // TEMPER_LIBTENSORFLOW is the only way to replace a library that works, so it takes precedence and has no fallback.
  if (host.named) return [namedRoute(resolve(host.named), host.gpu)];
  const anyDevice = [stockRoute(host, false), condaRoute('cpu')];
  return host.gpu ? [stockRoute(host, true), condaRoute('cuda'), ...anyDevice] : anyDevice;
}

/** What `ensureTensorflow` would return at once, if anything. Installs nothing. */
export function findTensorflow(host: TensorflowHost = thisHost()): TensorflowInstall | undefined {
  return findByAnyRoute(routesFor(host));
}

/** Installs at most once. It never loads TensorFlow into this process. */
export function ensureTensorflow(host: TensorflowHost = thisHost()): Promise<TensorflowInstall> {
  return ensureByAnyRoute('TensorFlow', routesFor(host), TENSORFLOW_FIX);
}
