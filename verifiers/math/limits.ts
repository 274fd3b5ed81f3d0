/** Limits on one answer. They count things, never time, so a verdict is the same on every machine. */
export const LIMITS = {
  /** Does not apply to an integer written out in digits. */
  characters: 20_000,
  nesting: 40,
  terms: 1000,
  exactDigits: 100_000,
  /** The precisions that are tried in turn for an irrational value. Logarithms and the like stop at the second. */
  precisions: [60, 240, 1000],
  /** In units of about one operation on small numbers. */
  work: 300_000,
} as const;

/** The text is not mathematics that we can read, or it is beyond a limit. */
export class Unreadable extends Error {}

export class BeyondLimit extends Unreadable {}

/** A value such as 1/0. With variables, it may still be defined at other points. */
export class Undefined extends Unreadable {}

/** A budget of arithmetic for one calculation. */
export class Work {
  #left: number = LIMITS.work;

  spend(units: number): void {
    this.#left -= units;
    if (this.#left < 0) throw new BeyondLimit('it takes too much work to evaluate');
  }
}

/** The result, or undefined if the text cannot be read in this way. Passing a limit still throws. */
export function attempt<T>(read: () => T): T | undefined {
  try {
    return read();
  } catch (error) {
    if (error instanceof Unreadable && !(error instanceof BeyondLimit)) return undefined;
    throw error;
  }
}
