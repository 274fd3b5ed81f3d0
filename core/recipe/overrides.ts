/** Applies `--set` overrides to a recipe. */
import { InputError } from '../errors.ts';
import { suggestion } from '../text/suggestion.ts';
import { stageNames } from './recipe.ts';
import type { StageSpec } from './stage-spec.ts';

export type Overrides = Record<string, unknown>;
type Node = Record<string, unknown> | unknown[];

const isNode = (value: unknown): value is Node => typeof value === 'object' && value !== null;

/** A list's item is addressed by its name or its index. */
function itemIndex(list: unknown[], key: string, areStages: boolean, path: string): number {
  const names = areStages
    ? stageNames(list.map((stage) => (isNode(stage) ? stage : {}) as StageSpec))
    : list.map((item) => String(isNode(item) ? (item as { name?: string }).name : item));
  if (names.includes(key)) return names.indexOf(key);
  if (/^\d+$/.test(key) && Number(key) < list.length) return Number(key);
  throw new InputError(`Cannot set ${path}: the recipe has no "${key}" there. ${suggestion(key, names)}`);
}

function assign(root: Node, path: string, value: unknown): void {
  const keys = path.split('.');
  if (keys.some((key) => ['', '__proto__', 'constructor', 'prototype'].includes(key))) {
    throw new InputError(`Cannot set "${path}": use a dotted path such as stages.rl.steps.`);
  }
  let node = root;
  for (const [depth, name] of keys.entries()) {
    const key = Array.isArray(node) ? itemIndex(node, name, keys[depth - 1] === 'stages', path) : name;
    const holder = node as Record<string | number, unknown>;
    if (depth < keys.length - 1) {
      const current = holder[key];
      // A bare name, such as a method's, becomes `{ name }` when a key is set on it.
      if (!isNode(current)) holder[key] = typeof current === 'string' ? { name: current } : {};
      node = holder[key] as Node;
    } else if (value !== null) holder[key] = value;
    else if (Array.isArray(node)) node.splice(key as number, 1);
    else delete holder[key];
  }
}

/** A copy of the recipe with each dotted path set. Null removes a key or an item. */
export function applyOverrides<T>(recipe: T, overrides: Overrides = {}): T {
  if (!isNode(recipe)) return recipe;
  const copy = structuredClone(recipe);
  for (const [path, value] of Object.entries(overrides)) assign(copy, path, structuredClone(value));
  return copy;
}
