export const isRecord = (value: unknown): value is Record<string, unknown> =>
  typeof value === 'object' && value !== null && !Array.isArray(value);

/** JSON with sorted keys, so that equal values give equal text. */
export function canonicalJson(value: unknown): string {
  return JSON.stringify(value, (_key, item) =>
    isRecord(item) ? Object.fromEntries(Object.entries(item).sort(([a], [b]) => (a < b ? -1 : 1))) : item,
  );
}

export interface Change {
  path: string;
  from: unknown;
  to: unknown;
}

/** Every leaf that differs, by dotted path. A list counts as a leaf. */
export function changesBetween(from: unknown, to: unknown, path = ''): Change[] {
  if (!isRecord(from) || !isRecord(to)) return canonicalJson(from) === canonicalJson(to) ? [] : [{ path, from, to }];
  const keys = new Set([...Object.keys(from), ...Object.keys(to)]);
  return [...keys].flatMap((key) => changesBetween(from[key], to[key], path ? `${path}.${key}` : key));
}

export function describeChange({ path, from, to }: Change): string {
  const show = (value: unknown): string => (value === undefined ? 'unset' : JSON.stringify(value));
  return `${path}: ${show(from)} -> ${show(to)}`;
}

/** A deep copy made through JSON, so that a value is the same whether or not it has been stored and read back. */
export const copyOf = <T>(value: T): T => JSON.parse(JSON.stringify(value));
