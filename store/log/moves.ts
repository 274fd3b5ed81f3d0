/** A run goes on when its files have moved, as in a renamed project folder. Its plan then takes their new paths. */
import { existsSync } from 'node:fs';
import { dirname, isAbsolute } from 'node:path';
import { canonicalJson } from '../../core/json.ts';
import { locationsOf } from '../../core/recipe/locations.ts';
import type { Recipe } from '../../core/recipe/recipe.ts';
import type { Plan } from '../../core/runs/plan.ts';
import type { Store } from '../store.ts';
import type { RunState } from './run-log.ts';

/** A file or a folder, and where it is now. */
export type Move = [from: string, to: string];

const localPaths = (recipe: Recipe): string[] =>
  locationsOf(recipe).flatMap(({ value }) => (isAbsolute(value) ? value : []));

/** A glob's files lie under the folder that it starts in. */
const beforeGlob = (path: string): string => path.replace(/\/[^/]*[*?[{].*$/, '');

export function withoutLocalPaths(recipe: Recipe): Recipe {
  const copy = structuredClone(recipe);
  for (const { value, replace } of locationsOf(copy)) if (isAbsolute(value)) replace('/');
  return copy;
}

export const differOnlyInPaths = (a: Recipe, b: Recipe): boolean =>
  canonicalJson(withoutLocalPaths(a)) === canonicalJson(withoutLocalPaths(b));

/** For two recipes that differ only in their local paths. */
export function movesBetween(from: Recipe, to: Recipe): Move[] {
  const now = localPaths(to);
  return localPaths(from).flatMap((path, i): Move[] =>
    path === now[i]
      ? []
      : [
          [path, now[i]!],
          [beforeGlob(path), beforeGlob(now[i]!)],
        ],
  );
}

/** The paths of a plan, wherever it holds them: in the recipe, the pinned files and the stages' settings. */
const PATH_KEYS = ['model', 'fallback', 'teacher', 'teacherBase', 'path', 'folder', 'location', 'source'];

function withPaths(plan: Plan, move: (path: string) => string): Plan {
  const moved = (value: unknown): unknown => (typeof value === 'string' && isAbsolute(value) ? move(value) : value);
  return JSON.parse(JSON.stringify(plan), (key, value) => {
    if (!PATH_KEYS.includes(key)) return value;
    return Array.isArray(value) ? value.map(moved) : moved(value);
  });
}

function movedPath(path: string, moves: readonly Move[]): string {
  const [from, to] =
    moves.filter(([from]) => `${path}/`.startsWith(`${from}/`)).sort(([a], [b]) => b.length - a.length)[0] ?? [];
  return from === undefined ? path : to + path.slice(from.length);
}

/** The plan keeps its checksums, so a file with other content in the new place is still refused. */
export const withMoves = (plan: Plan, moves: readonly Move[]): Plan =>
  withPaths(plan, (path) => movedPath(path, moves));

/**
 * For `retry` and `fork`, which read no recipe file. If the store has moved with the folder around it, paths in that
 * folder that are gone are looked for in its new place.
 */
export function planAfterStoreMove({ plan, opens }: RunState, store: Store): Plan {
  const before = opens.findLast((open) => open.plan)?.store;
  if (before === undefined || before === store.location || ![before, store.location].every(isAbsolute)) return plan;
  // Any folder above the store may be the one that was renamed.
  const moves: Move[] = [];
  for (let [from, to] = [before, store.location]; from !== '/' && to !== '/'; [from, to] = [dirname(from), dirname(to)])
    moves.push([from, to]);
  const exists = (path: string): boolean => existsSync(path) || existsSync(beforeGlob(path));
  return withPaths(plan, (path) => {
    const moved = movedPath(path, moves);
    return !exists(path) && exists(moved) ? moved : path;
  });
}
