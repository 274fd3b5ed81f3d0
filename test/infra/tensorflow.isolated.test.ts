import { join } from 'node:path';
import { expect, test } from 'vitest';
import { InputError } from '../../core/errors.ts';
import { cachePath } from '../../infra/files.ts';
import { ensureTensorflow, findTensorflow } from '../../infra/toolchain/tensorflow.ts';
import { temporaryFolder } from '../support/folders.ts';
import { bareMachine, write } from './stand-ins.ts';

const machine = bareMachine();
const BINDING = 'lib/napi-v8/tfjs_binding.node';

// The made-up package reports what its made-up binding holds.
const PACKAGE = `
  const { version, gpu } = JSON.parse(require('fs').readFileSync(__dirname + '/${BINDING}'));
  exports.matMul = () => ({ dataSync: () => [23] });
  exports.backend = () => ({ binding: { TF_Version: version }, isUsingGpuDevice: gpu });`;
const COMPILER = `
  const libraries = args.find((arg) => arg.startsWith('-L')).slice(2);
  fs.copyFileSync(libraries + '/libtensorflow.so', after('-o'));`;

function stock(binding) {
  const folder = temporaryFolder();
  write(join(folder, 'index.js'), PACKAGE);
  if (binding) write(join(folder, BINDING), binding);
  return folder;
}

function library(version) {
  const prefix = temporaryFolder();
  write(join(prefix, 'lib/libtensorflow.so'), JSON.stringify({ version }));
  write(join(prefix, 'include/tensorflow/c/c_api.h'), '');
  return prefix;
}

function tools({ conda = 'micromamba', compiler = true, cuda = true } = {}) {
  const index = `after('--prefix') + '/node_modules/@tensorflow/tfjs-node-gpu/index.js'`;
  machine.program('npm', `write(${index}, ${JSON.stringify(PACKAGE)})`);
  if (compiler) machine.program('g++', COMPILER);
  const compilerScript = `#!${process.execPath}
    const fs = require('fs'), args = process.argv, after = (flag) => args[args.indexOf(flag) + 1]; ${COMPILER}`;
  machine.program(
    conda,
    `const gpu = args.at(-1).includes('cuda');
    if (gpu && ${!cuda}) process.exit(1);
    if (args.at(-1) === 'cxx-compiler') write(after('--prefix') + '/bin/c++', ${JSON.stringify(compilerScript)});
    else write(after('--prefix') + '/lib/libtensorflow.so', JSON.stringify({ version: '2.19.1', gpu }));`,
  );
}

const programsCalled = () => machine.calls().map((call) => call.split(' ')[0]);

test('a stock install that works is used as it is', async () => {
  tools();
  const stockFolder = stock('{"version":"2.9.1"}');
  const expected = { packageFolder: stockFolder, env: {}, route: 'stock', version: '2.9.1', cuda: false };
  expect(await ensureTensorflow({ stockFolder })).toEqual(expected);
  expect(machine.calls()).toEqual([]);
});

test.each([
  ['was removed by npm', 'micromamba', () => undefined],
  ['has no binding', 'mamba', () => stock()],
  ['does not load', 'conda', () => stock('garbage')],
])('if the stock install %s, %s supplies the library, once', async (_, conda, makeStock) => {
  tools({ conda });
  const host = { stockFolder: makeStock() };
  expect(findTensorflow(host)).toBeUndefined();
  const install = await ensureTensorflow(host);
  expect(install).toMatchObject({ route: 'conda-forge', version: '2.19.1', cuda: false });
  expect(install.packageFolder.startsWith(cachePath())).toBe(true);
  expect([findTensorflow(host), await ensureTensorflow(host)]).toEqual([install, install]);
  expect(programsCalled()).toEqual([conda, 'npm', 'g++']);
  expect(machine.calls()[0]).toMatch(/--override-channels --channel conda-forge libtensorflow=.*=cpu/);
  expect(machine.calls()[1]).toContain('--ignore-scripts');
  expect(machine.said()).toMatch(/installing libtensorflow.*fetching.*compiling.*is ready/s);
});

test('conda-forge also supplies a missing compiler', async () => {
  tools({ compiler: false });
  expect(await ensureTensorflow({})).toMatchObject({ route: 'conda-forge' });
  expect(machine.calls()[1]).toContain('cxx-compiler');
});

test('with a GPU, a CUDA build is preferred to a stock install that cannot find it', async () => {
  tools();
  const install = await ensureTensorflow({ stockFolder: stock('{"version":"2.9.1"}'), gpu: true });
  expect(install).toMatchObject({ route: 'conda-forge', cuda: true });
});

test('with a GPU but no CUDA build to be had, a CPU build is used and says so', async () => {
  tools({ cuda: false });
  expect(await ensureTensorflow({ gpu: true })).toMatchObject({ route: 'conda-forge', cuda: false });
  expect(machine.said()).toContain('on the CPU');
});

test('a named library is used in place of any other, and built again when it changes', async () => {
  tools();
  const host = { stockFolder: stock('{"version":"2.9.1"}'), named: library('2.17.0') };
  expect(await ensureTensorflow(host)).toMatchObject({ route: 'named', version: '2.17.0' });
  write(join(host.named, 'lib/libtensorflow.so'), '{"version":"2.18.0"}');
  expect(await ensureTensorflow(host)).toMatchObject({ route: 'named', version: '2.18.0' });
  expect(programsCalled()).not.toContain('micromamba');
});

test('a wrong name is an error, not a reason to use another library', async () => {
  tools();
  await expect(ensureTensorflow({ named: temporaryFolder() })).rejects.toThrow('it has no lib/libtensorflow.so');
});

test('with no route, one error says what failed and what to install', async () => {
  const error = await ensureTensorflow({}).catch((thrown) => thrown);
  expect(error).toBeInstanceOf(InputError);
  expect(error.message).toMatch(/install script.*no micromamba.*Install micromamba.*TEMPER_LIBTENSORFLOW/s);
});

test('a failed compilation shows its error, and the library is not fetched again', async () => {
  tools();
  machine.program('g++', `console.error('cannot find -ltensorflow'); process.exit(1)`);
  await expect(ensureTensorflow({})).rejects.toThrow('cannot find -ltensorflow');
  tools();
  await ensureTensorflow({});
  expect(programsCalled()).toEqual(['micromamba', 'npm', 'g++', 'npm', 'g++']);
});
