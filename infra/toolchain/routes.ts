import { InputError, messageOf } from '../../core/errors.ts';

/** One way to obtain a tool, such as finding it on PATH or installing it from conda-forge. */
export interface Route<T> {
  name: string;
  /** The tool, if this route has it already. It must be quick and install nothing. */
  find(): T | undefined;
  install(): Promise<T>;
}

export function findByAnyRoute<T>(routes: Route<T>[]): T | undefined {
  for (const route of routes) {
    const found = route.find();
    if (found !== undefined) return found;
  }
  return undefined;
}

/**
 * Returns the tool from the first route that has it, or else installs it by the first route that succeeds. All routes
 * are searched before any installs, so a route that once failed is not retried after a later one has worked.
 */
export async function ensureByAnyRoute<T>(tool: string, routes: Route<T>[], fix: string): Promise<T> {
  const found = findByAnyRoute(routes);
  if (found !== undefined) return found;
  const failures: string[] = [];
  for (const route of routes) {
    try {
      return await route.install();
    } catch (error) {
      failures.push(`  - ${route.name}: ${messageOf(error).replaceAll('\n', '\n      ')}`);
    }
  }
  throw new InputError(`Could not set up ${tool}.\n${failures.join('\n')}\n${fix}`);
}
