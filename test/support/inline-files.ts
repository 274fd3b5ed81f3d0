import fs from 'node:fs';
import { syncBuiltinESMExports } from 'node:module';
import { afterFile } from './clean-up.ts';

const CALLS = 'copyFile link mkdir mkdtemp readFile readdir realpath rename rm stat symlink writeFile'.split(' ');

function handleOf(fd) {
  return {
    read: async (buffer, ...range) => ({ buffer, bytesRead: fs.readSync(fd, buffer, ...range) }),
    write: async (buffer, ...range) => ({ buffer, bytesWritten: fs.writeSync(fd, buffer, ...range) }),
    writeFile: async (bytes) => fs.writeFileSync(fd, bytes),
    stat: async () => fs.fstatSync(fd),
    sync: async () => fs.fsyncSync(fd),
    close: async () => fs.closeSync(fd),
    createReadStream: (options) => fs.createReadStream('', { ...options, fd }),
  };
}

/**
 * Makes `node:fs/promises` do the same system calls on this thread, for the rest of the test file. A tiny run makes
 * about 3,000, and the trip to Node's thread pool and back is more than half of its time. Not for tests of races:
 * those call the function that this returns, which undoes it.
 */
export function doFileWorkInline() {
  const real = Object.fromEntries([...CALLS, 'open'].map((name) => [name, fs.promises[name]]));
  for (const name of CALLS) fs.promises[name] = async (...args) => fs[`${name}Sync`](...args);
  fs.promises.open = async (file, flags = 'r') => handleOf(fs.openSync(file, flags));
  syncBuiltinESMExports();
  const undo = () => {
    Object.assign(fs.promises, real);
    syncBuiltinESMExports();
  };
  afterFile(undo);
  return undo;
}
