import { FatalError } from '../core/errors.ts';
import type { Verdict } from '../core/interfaces/verifier.ts';
import type { GradedCase } from './data.ts';

const [LEAST_ANSWERS, LEAST_PROBLEMS] = [64, 8];
export const UNLIMITED = { problems: 1, answers: Number.POSITIVE_INFINITY };

/** Fails a stage once more than a share of the verdicts so far are errors, but not for a few bad rows at the start. */
export class ErrorBudget {
  readonly #share: number;
  readonly #floor: number;
  #checked = 0;
  #errors = 0;

  constructor(share: number, { problems, answers }: { problems: number; answers: number }) {
    this.#share = share;
    this.#floor = Math.min(answers, Math.max(LEAST_ANSWERS, (LEAST_PROBLEMS * answers) / problems));
  }

  /** One that allows the same share and never fails, for verdicts that this one will count later. */
  unlimited(): ErrorBudget {
    return new ErrorBudget(this.#share, UNLIMITED);
  }

  allows(verdicts: readonly Verdict[]): boolean {
    return verdicts.filter(({ verdict }) => verdict === 'error').length <= this.#share * verdicts.length;
  }

  spend(dataset: string, { task }: GradedCase, { verdict, reason, timed, judged }: Verdict): void {
    this.#checked += 1;
    if (verdict !== 'error' || ++this.#errors <= this.#share * Math.max(this.#checked, this.#floor)) return;
    // A time-out has had a second try already, and another attempt would be as slow to fail. A judge's replies are stored.
    throw new (timed || judged ? FatalError : Error)(
      `The verifier of ${dataset} failed on ${this.#errors} of ${this.#checked} answers, as on task ${task.id}: ` +
        `${reason}\nFix the verifier or the data, or raise the stage's maxErrorShare.`,
    );
  }
}
