/**
 * Decides when enough unsaved work has built up to be worth a commit. Timing decides only when work is saved, never
 * what the result is.
 *
 * Normally a save is due after a fixed amount of work. A worker that is preempted more often than that would never
 * save anything, so after interruptions the timer is `eager`: it saves the first piece of each kind of work at once,
 * and then at doubling intervals until it is back at the normal one.
 */
export class SaveTimer {
  readonly #eager: boolean;
  readonly #kindsSeen = new Set<string>();
  #isFirstOfKind = false;
  #unsavedSeconds = 0;
  /** The work saved so far. Using it as the next interval is what makes the intervals double. */
  #savedSeconds: number;

  constructor({ eager }: { eager: boolean }) {
    this.#eager = eager;
    this.#savedSeconds = eager ? 0 : Number.POSITIVE_INFINITY;
  }

  worked(seconds: number, kind = ''): void {
    this.#isFirstOfKind = !this.#kindsSeen.has(kind);
    this.#kindsSeen.add(kind);
    this.#unsavedSeconds += seconds;
  }

  isDue(intervalSeconds: number): boolean {
    const interval = Math.min(intervalSeconds, this.#savedSeconds);
    return (this.#eager && this.#isFirstOfKind) || this.#unsavedSeconds >= interval;
  }

  /** Whether the doubling has reached the normal interval. Always true for a timer that is not eager. */
  hasReached(intervalSeconds: number): boolean {
    return this.#savedSeconds >= intervalSeconds;
  }

  saved(): void {
    this.#savedSeconds += this.#unsavedSeconds;
    this.#unsavedSeconds = 0;
    this.#isFirstOfKind = false;
  }
}

/** Returns a function that gives the seconds since this call. */
export function stopwatch(): () => number {
  const start = performance.now();
  return () => (performance.now() - start) / 1000;
}
