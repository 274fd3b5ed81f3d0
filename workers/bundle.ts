import { randomUUID } from 'node:crypto';
import { existsSync } from 'node:fs';
import { mkdir, readFile, rename, writeFile } from 'node:fs/promises';
import { createRequire } from 'node:module';
import { dirname, join } from 'node:path';
import { glob } from 'tinyglobby';
import { cachePath, sha256 } from '../infra/files.ts';
import { ownModule } from '../infra/own-modules.ts';

const BUNDLED_PACKAGES = ['@temporalio/workflow', 'zod'];

/** The bundle's cache key. Workflow code imports only from workflows/, core/, BUNDLED_PACKAGES and leven. */
async function sourceHash(): Promise<string> {
  const require = createRequire(import.meta.url);
  const parts: string[] = BUNDLED_PACKAGES.map((name) => require(`${name}/package.json`).version);
  // leven does not export its package.json, and is a single file.
  parts.push(await readFile(require.resolve('leven'), 'utf8'));
  for (const folder of [ownModule('workflows/index'), ownModule('core/errors')].map(dirname)) {
    for (const name of (await glob('**', { cwd: folder })).sort())
      parts.push(name, await readFile(join(folder, name), 'utf8'));
  }
  return sha256(parts.join('\0'));
}

/** The bundled workflows, built once per version: bundling would add seconds to every start of a worker. */
export async function workflowBundle(): Promise<{ codePath: string }> {
  const codePath = cachePath('workflows', `${await sourceHash()}.js`);
  if (!existsSync(codePath)) {
    const { bundleWorkflowCode, DefaultLogger } = await import('@temporalio/worker');
    const { code } = await bundleWorkflowCode({
      workflowsPath: ownModule('workflows/index'),
      logger: new DefaultLogger('ERROR'),
    });
    const unfinished = `${codePath}.${randomUUID()}`;
    await mkdir(dirname(codePath), { recursive: true });
    await writeFile(unfinished, code);
    await rename(unfinished, codePath);
  }
  return { codePath };
}
