import { spawn } from 'node:child_process';
import { existsSync, mkdirSync, readFileSync, writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { afterEach, beforeEach, vi } from 'vitest';
import { ownExecArgv } from '../../infra/own-modules.ts';
import { temporaryFolder } from '../support/folders.ts';

export function write(file, content) {
  mkdirSync(dirname(file), { recursive: true });
  writeFileSync(file, content, { mode: 0o755 });
  return file;
}

/** Runs a module's source in a new Node that can import ours. */
export function spawnScript(source, options = {}) {
  return spawn(process.execPath, [...ownExecArgv(), write(join(temporaryFolder(), 'script.mts'), source)], options);
}

/** Gives each test an empty cache, and a PATH that holds only the programs which it makes up. */
export function bareMachine() {
  let folder: string;
  beforeEach(() => {
    folder = temporaryFolder();
    vi.stubEnv('PATH', join(folder, 'bin'));
    vi.stubEnv('TEMPER_CACHE', join(folder, 'cache'));
    vi.stubEnv('CXX', '');
    vi.spyOn(process.stderr, 'write').mockReturnValue(true);
  });
  afterEach(() => {
    vi.unstubAllEnvs();
    vi.restoreAllMocks();
  });
  return {
    /** `source` is JavaScript, with `fs`, `args`, `after(flag)` and `write(file, content)` at hand. */
    program(name, source) {
      const preamble = `#!${process.execPath}
        const fs = require('fs'), args = process.argv.slice(2), after = (flag) => args[args.indexOf(flag) + 1];
        const write = (file, content) => {
          fs.mkdirSync(require('path').dirname(file), { recursive: true });
          fs.writeFileSync(file, content, { mode: 0o755 });
        };
        fs.appendFileSync(${JSON.stringify(join(folder, 'calls'))}, ['${name}', ...args].join(' ') + '\\n');`;
      return write(join(folder, 'bin', name), `${preamble}\n${source}`);
    },
    calls: () =>
      existsSync(join(folder, 'calls')) ? readFileSync(join(folder, 'calls'), 'utf8').trim().split('\n') : [],
    said: () => process.stderr.write.mock.calls.join(''),
  };
}
