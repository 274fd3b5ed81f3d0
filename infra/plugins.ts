import { pathToFileURL } from 'node:url';
import { InputError, messageOf } from '../core/errors.ts';
import type { Plugin } from '../core/plugin.ts';

/** Everything that the plug-in files define, together. */
export async function loadPlugins(files: readonly string[]): Promise<Required<Plugin>> {
  const all: Required<Plugin> = { verifiers: [], environments: [], methods: [] };
  for (const file of files) {
    const { tsImport } = await import('tsx/esm/api');
    const module = await tsImport(pathToFileURL(file).href, import.meta.url).catch((error) => {
      throw new InputError(`The plug-in ${file} does not load: ${messageOf(error)}`);
    });
    const plugin: Plugin = module.default?.default ?? module.default;
    all.verifiers.push(...(plugin.verifiers ?? []));
    all.environments.push(...(plugin.environments ?? []));
    all.methods.push(...(plugin.methods ?? []));
  }
  return all;
}
