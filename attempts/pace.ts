/**
 * Decides when unsaved work is worth a commit. The clock decides only that, never a result. After a short life, a
 * hasty pace commits the first piece of each kind of work at once and then at doubling intervals, so that short lives
 * add up.
 */
export class Pace {
  readonly #hasty: boolean;
  readonly #kinds = new Set<string>();
  #isOfNewKind = false;
  #unsaved = 0;
  #saved: number;

  constructor(hasty: boolean) {
    this.#hasty = hasty;
    this.#saved = hasty ? 0 : Number.POSITIVE_INFINITY;
  }

  worked(seconds: number, kind = ''): void {
    this.#isOfNewKind = !this.#kinds.has(kind);
    this.#kinds.add(kind);
    this.#unsaved += seconds;
  }

  isDue(limitSeconds: number): boolean {
    return (this.#hasty && this.#isOfNewKind) || this.#unsaved >= Math.min(limitSeconds, this.#saved);
  }

  /** Whether it has stopped being hasty, for a limit of so many seconds. */
  isSettled(limitSeconds: number): boolean {
    return this.#saved >= limitSeconds;
  }

  saved(): void {
    this.#saved += this.#unsaved;
    this.#unsaved = 0;
    this.#isOfNewKind = false;
  }
}

/** Returns a function that gives the seconds since this call. */
export function stopwatch(): () => number {
  const start = performance.now();
  return () => (performance.now() - start) / 1000;
}
