import { CancellationScope } from '@temporalio/workflow';

/** Waits for all of them. After a failure the others are stopped first, so that no worker is left busy. */
export async function allOrNone(works: (() => Promise<void>)[]): Promise<void> {
  const scope = new CancellationScope();
  const errors: unknown[] = [];
  const failed = (error: unknown): void => {
    errors.push(error);
    scope.cancel();
  };
  await scope.run(() => Promise.all(works.map((work) => work().catch(failed))));
  if (errors.length > 0) throw errors[0];
}
