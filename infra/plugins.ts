import { readFile } from 'node:fs/promises';
import { pathToFileURL } from 'node:url';
import { InputError, messageOf } from '../core/errors.ts';
import type { Plugin } from '../core/plugin.ts';
import { sha256 } from './files.ts';

const KINDS = { verifiers: 'verifier', environments: 'environment', methods: 'method', tools: 'tool' } as const;
const loaded = new Map<string, Promise<Plugin>>();

async function importPlugin(file: string): Promise<Plugin> {
  const { tsImport } = await import('tsx/esm/api');
  const module = await tsImport(pathToFileURL(file).href, import.meta.url).catch((error) => {
    throw new InputError(`The plug-in ${file} does not load: ${messageOf(error)}`);
  });
  // A file outside an ES module package is compiled to CommonJS, which wraps its exports once more.
  const plugin: Record<string, unknown> = module.default?.default ?? module.default ?? module;
  const lists = Object.keys(KINDS).flatMap((kind) => (plugin[kind] === undefined ? [] : [plugin[kind]]));
  if (lists.length > 0 && lists.every(Array.isArray)) return plugin;
  throw new InputError(
    `The plug-in ${file} must export lists of verifiers, environments, methods or tools, as in: ` +
      "export default { verifiers: [{ name: 'mine', summary: '...', verify: async ({ response, row }) => ... }] }",
  );
}

function loadPlugin(file: string): Promise<Plugin> {
  if (!loaded.has(file)) loaded.set(file, importPlugin(file));
  return loaded.get(file)!;
}

/** Everything that the plug-in files define, together. */
export async function loadPlugins(files: readonly string[]): Promise<Required<Plugin>> {
  const plugins = await Promise.all(files.map(loadPlugin));
  return {
    verifiers: plugins.flatMap((plugin) => plugin.verifiers ?? []),
    environments: plugins.flatMap((plugin) => plugin.environments ?? []),
    methods: plugins.flatMap((plugin) => plugin.methods ?? []),
    tools: plugins.flatMap((plugin) => plugin.tools ?? []),
  };
}

/** Covers the file and those that it imports by path, but not packages. */
async function sourceHash(file: string): Promise<string> {
  const { build } = await import('esbuild');
  const options = { bundle: true, packages: 'external', platform: 'node', format: 'esm', logLevel: 'silent' } as const;
  const { metafile } = await build({ ...options, entryPoints: [file], write: false, metafile: true });
  const hashes = await Promise.all(Object.keys(metafile.inputs).map(async (input) => sha256(await readFile(input))));
  return sha256(hashes.sort().join('\n'));
}

/** The hash of the source behind each thing that the plug-ins define, under a name such as `verifier mine`. */
export async function pluginHashes(files: readonly string[]): Promise<Record<string, string>> {
  const hashes: Record<string, string> = {};
  for (const file of files) {
    const [plugin, hash] = [await loadPlugin(file), await sourceHash(file)];
    for (const [list, kind] of Object.entries(KINDS)) {
      for (const { name } of plugin[list as keyof Plugin] ?? []) hashes[`${kind} ${name}`] = hash;
    }
  }
  return hashes;
}
