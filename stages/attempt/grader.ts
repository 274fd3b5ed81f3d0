import { availableParallelism } from 'node:os';
import type { Verdict } from '../../core/verifier.ts';
import { type GradedCase, hasTooManyErrors, type StageData } from './data.ts';
import { stopwatch } from './pace.ts';
import type { Parts } from './parts.ts';

const LEAST_CASES = Math.min(availableParallelism(), 16);
const MOST_GROWTH = 16;

/**
 * Verifies in slices, each a part, so that a slow verifier gets through a batch however briefly workers live. A slice
 * takes about a second, or a tenth of the attempt's age. The clock decides only where slices end, never a verdict.
 */
export class Grader {
  readonly #data: StageData;
  readonly #parts: Parts;
  readonly #age = stopwatch();
  #size = LEAST_CASES;

  constructor(data: StageData, parts: Parts) {
    this.#data = data;
    this.#parts = parts;
  }

  /** `key` stands for the cases. Throws if more than `maxErrorShare` of the verdicts are errors. */
  async verdicts(key: string, dataset: string, cases: GradedCase[], maxErrorShare = 1): Promise<Verdict[]> {
    const own = `verify ${key} ${this.#data.version}`;
    const verdicts: Verdict[] = [];
    while (verdicts.length < cases.length) {
      const start = verdicts.length;
      verdicts.push(...(await this.#parts.once(`${own} ${start}`, () => this.#slice(dataset, cases, start))));
    }
    if (!hasTooManyErrors(verdicts, maxErrorShare)) return verdicts;
    // The errors may be an earlier attempt's, and their cause mended since.
    return this.#parts.once(own, () => this.#data.verify(dataset, cases, { maxErrorShare }));
  }

  async #slice(dataset: string, cases: GradedCase[], start: number): Promise<Verdict[]> {
    const elapsed = stopwatch();
    const verdicts = await this.#data.verify(dataset, cases.slice(start, start + this.#size));
    const fitting = Math.floor((verdicts.length * Math.max(1, this.#age() / 10)) / elapsed());
    this.#size = Math.max(LEAST_CASES, Math.min(fitting, this.#size * MOST_GROWTH));
    return verdicts;
  }
}
