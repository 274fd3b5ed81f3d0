import { existsSync } from 'node:fs';
import { createRequire } from 'node:module';
import { dirname, extname, join } from 'node:path';
import { fileURLToPath, pathToFileURL } from 'node:url';

// A checkout runs its TypeScript through tsx; an installed package runs the JavaScript in dist/.
const here = fileURLToPath(import.meta.url);
const extension = extname(here);
const codeRoot = dirname(dirname(here));

export const packageRoot: string = existsSync(join(codeRoot, 'package.json')) ? codeRoot : dirname(codeRoot);

/** The file of one of our modules, named from the root and without its extension: `verifiers/worker`. */
export function ownModule(name: string): string {
  return join(codeRoot, name + extension);
}

/** The flags that a child Node process needs to run our modules. */
export function ownExecArgv(): string[] {
  return extension === '.ts' ? ['--import', pathToFileURL(createRequire(here).resolve('tsx')).href] : [];
}
