import { InputError, messageOf } from '../../core/errors.ts';

/** One way to get a tool. */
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

/** Looks along every route before installing by any, so a route that failed is not tried after a later one worked. */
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
