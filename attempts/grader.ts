import { availableParallelism } from 'node:os';
import pLimit from 'p-limit';
import type { Verdict } from '../core/interfaces/verifier.ts';
import type { GradedCase, StageData } from './data.ts';
import type { ErrorBudget } from './error-budget.ts';
import { stopwatch } from './pace.ts';
import type { Parts } from './parts.ts';

const LEAST_CASES = Math.min(availableParallelism(), 16);
/** A slice waits for its slowest reply, so it holds several for each of an endpoint's turns. */
const CASES_PER_TURN = 8;
/** Enough to keep every verifier process busy. Later calls wait, so that the first are finished first. */
const CALLS_AT_ONCE = 2 * LEAST_CASES;
const MOST_GROWTH = 16;
const [LEAST_SECONDS, MOST_SECONDS] = [1, 30];

/**
 * Verifies in slices, each a part, so that a slow verifier gets through a batch however briefly workers live. A slice
 * takes a tenth of the attempt's age, within bounds. The clock decides only where slices end, never a verdict.
 */
export class Grader {
  readonly #data: StageData;
  readonly #parts: Pick<Parts, 'once'>;
  readonly #onSlice: () => void;
  readonly #age = stopwatch();
  readonly #inTurn = pLimit(CALLS_AT_ONCE);
  #size = LEAST_CASES;

  constructor(data: StageData, parts: Pick<Parts, 'once'>, onSlice: () => void) {
    this.#data = data;
    this.#parts = parts;
    this.#onSlice = onSlice;
  }

  /** `key` stands for the cases. Throws as soon as the errors pass the budget. */
  verdicts(
    key: string,
    dataset: string,
    cases: GradedCase[],
    budget: ErrorBudget,
    signal?: AbortSignal,
  ): Promise<Verdict[]> {
    this.#inTurn.concurrency = Math.max(CALLS_AT_ONCE, this.#data.concurrency);
    return this.#inTurn(() => this.#verdicts(key, dataset, cases, budget, signal));
  }

  async #verdicts(
    key: string,
    dataset: string,
    cases: GradedCase[],
    budget: ErrorBudget,
    signal?: AbortSignal,
  ): Promise<Verdict[]> {
    const verdicts: Verdict[] = [];
    // A slice that a broken verifier gave is not committed, so that the next attempt tries it again.
    const isSound = (slice: Verdict[]): boolean => budget.allows(slice);
    while (verdicts.length < cases.length) {
      signal?.throwIfAborted();
      const rest = cases.slice(verdicts.length);
      const own = `verify ${key} ${this.#data.version} ${verdicts.length}`;
      const slice = await this.#parts.once(own, () => this.#slice(dataset, rest, signal), isSound);
      for (const [i, verdict] of slice.entries()) budget.spend(dataset, rest[i]!, verdict);
      verdicts.push(...slice);
      this.#onSlice();
    }
    return verdicts;
  }

  async #slice(dataset: string, cases: GradedCase[], signal?: AbortSignal): Promise<Verdict[]> {
    const elapsed = stopwatch();
    const size = Math.max(this.#size, CASES_PER_TURN * this.#data.concurrency);
    const verdicts = await this.#data.verify(dataset, cases.slice(0, size), { signal });
    const seconds = Math.min(MOST_SECONDS, Math.max(LEAST_SECONDS, this.#age() / 10));
    const fitting = Math.floor((verdicts.length * seconds) / elapsed());
    this.#size = Math.max(LEAST_CASES, Math.min(fitting, this.#size * MOST_GROWTH));
    return verdicts;
  }
}
