import { basename, join } from 'node:path';
import { announce, installOnce } from './install-once.ts';
import { findProgram, runProgram } from './programs.ts';

/** Installs conda-forge packages, once, into an environment of their own in the cache, and returns its prefix. */
export function ensureCondaPackages(name: string, packages: string[]): Promise<string> {
  return installOnce(name, async (folder) => {
    const manager = findProgram('micromamba', 'mamba', 'conda');
    if (!manager) throw new Error('there is no micromamba, mamba or conda on PATH');
    announce(`installing ${packages.join(', ')} from conda-forge with ${basename(manager)} (once)`);
    const prefix = join(folder, 'env');
    const channel = ['--override-channels', '--channel', 'conda-forge'];
    await runProgram(manager, ['create', '--yes', '--quiet', '--prefix', prefix, ...channel, ...packages]);
    return prefix;
  });
}
