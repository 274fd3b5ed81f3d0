/** A problem that is solved by a sequence of moves, each of which may have to be taken back. */
export interface Search<Move> {
  /** The moves worth trying after these. */
  moves(path: readonly Move[]): Move[];
  /** A sentence for the last move of the path. */
  describe(path: readonly Move[]): string;
  /** A sentence on why the last move fails at once, if it does. */
  objection?(path: readonly Move[]): string | undefined;
  isSolved(path: readonly Move[]): boolean;
  /** A sentence for when no move is left after this path. */
  retreat(path: readonly Move[]): string;
}

/** The most lines of a trace, which has to fit in a model's context. */
const maxSteps = 150;

/** Depth-first search, written down with its dead ends. Undefined if there is no solution, or none within a trace. */
export function backtrack<Move>(search: Search<Move>): { path: readonly Move[]; steps: string[] } | undefined {
  const steps: string[] = [];
  function extend(path: readonly Move[]): readonly Move[] | undefined {
    if (search.isSolved(path)) return path;
    for (const move of search.moves(path)) {
      if (steps.length >= maxSteps) return undefined;
      const next = [...path, move];
      const objection = search.objection?.(next);
      steps.push(objection ? `${search.describe(next)} ${objection}` : search.describe(next));
      const found = objection ? undefined : extend(next);
      if (found) return found;
    }
    if (path.length > 0) steps.push(search.retreat(path));
    return undefined;
  }
  const path = extend([]);
  return path && { path, steps };
}
