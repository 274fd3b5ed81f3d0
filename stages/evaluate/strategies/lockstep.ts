/** Runs many strategies on many problems together, so that what they ask for forms full batches. */

import type { Given, Working } from '../../../core/interfaces/strategy.ts';
import type { StrategyScore } from '../../../core/runs/result.ts';
import type { BlindTask } from './blind.ts';
import type { Supplier } from './supplier.ts';

export interface Finished<Result> {
  result: Result;
  spent: StrategyScore['spent'];
  /** Prompts that the model could not hold. */
  tooLong: number;
}

/** A round's requests depend only on the earlier rounds' replies, so a resumed stage makes the same batches. */
export async function inLockstep<Result>(
  supplier: Pick<Supplier, 'supply'>,
  works: { task: BlindTask; working: Working<Result> }[],
  doing: string,
): Promise<Finished<Result>[]> {
  const runs = works.map((work) => ({
    ...work,
    state: work.working.next(),
    spent: { read: 0, written: 0, judged: 0 },
    paid: new Set<string>(),
    tooLong: 0,
  }));
  for (let round = 1; runs.some(({ state }) => !state.done); round++) {
    const requests = runs.flatMap(({ task, state }) => (state.done ? [] : state.value.map((ask) => ({ task, ask }))));
    const supplied = await supplier.supply(requests, `${doing}, round ${round}`);
    let next = 0;
    for (const run of runs) {
      if (run.state.done) continue;
      const given = run.state.value.map((): Given => {
        const { given, bill, isTooLong } = supplied[next++]!;
        if (isTooLong) run.tooLong += 1;
        for (const [item, spent] of Object.entries(bill)) {
          if (run.paid.has(item)) continue;
          run.paid.add(item);
          for (const kind of ['read', 'written', 'judged'] as const) run.spent[kind] += spent[kind] ?? 0;
        }
        return given;
      });
      run.state = run.working.next(given);
    }
  }
  return runs.map(({ state, spent, tooLong }) => ({ result: state.value as Result, spent, tooLong }));
}
