import type { Environment } from '../../core/environment.ts';
import { InputError } from '../../core/errors.ts';
import { loadPlugins } from '../../infra/plugins.ts';
import { arithmetic } from './arithmetic.ts';

const ours = [arithmetic] as Environment[];

/** Ours, and those that the plug-in files define. */
export async function environments(plugins: readonly string[]): Promise<Environment[]> {
  const all = [...ours, ...(await loadPlugins(plugins)).environments];
  const names = all.map((environment) => environment.name);
  const repeated = names.find((name, index) => names.indexOf(name) !== index);
  if (repeated) throw new InputError(`The environment "${repeated}" is defined twice. Rename the plug-in's.`);
  return all;
}
