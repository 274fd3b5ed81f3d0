/** A SQL string, a quoted identifier or a comment. */
const quotedOrComment = /'[^']*'|"[^"]*"|`[^`]*`|\[[^\][]*\]|--[^\n]*|\/\*[\s\S]*?(?:\*\/|$)/g;

/** Whether the outermost query has an ORDER BY. One in a subquery, a window, a string or a comment does not count. */
export function ordersRows(query: string): boolean {
  let depth = 0;
  for (const [token] of query.replace(quotedOrComment, ' ').matchAll(/[()]|\border\s+by\b/gi)) {
    if (token === '(') depth++;
    else if (token === ')') depth--;
    else if (depth === 0) return true;
  }
  return false;
}

/** Sums of floats differ in their last digits with the order of the rows. */
const rounded = (cell: unknown): unknown =>
  typeof cell === 'number' && !Number.isInteger(cell) ? Number(cell.toPrecision(12)) : cell;

/** Why two result sets differ, if they do. Repeated rows and the order of columns count; names of columns do not. */
export function difference(actual: unknown[][], gold: unknown[][], ordered: boolean): string | undefined {
  if (actual.length !== gold.length) return actual.length > gold.length ? 'too many rows' : 'too few rows';
  if (actual[0]?.length !== gold[0]?.length) return 'the wrong number of columns';
  const lines = (rows: unknown[][]): string[] => rows.map((row) => JSON.stringify(row.map(rounded)));
  const [got, wanted] = [lines(actual), lines(gold)];
  if (got.toSorted().join() !== wanted.toSorted().join()) return 'the rows differ';
  return ordered && got.join() !== wanted.join() ? 'the rows are in the wrong order' : undefined;
}
