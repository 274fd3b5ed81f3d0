const cleanUps: (() => unknown)[] = [];

/**
 * Runs `cleanUp` when the current test file ends, last registered first. Unlike `afterAll`, it may be called anywhere:
 * inside a test, or in a support module, which is loaded only once for all the files that share a process.
 */
export function afterFile(cleanUp: () => unknown): void {
  cleanUps.push(cleanUp);
}

/** Runs them all, even if one fails, so that the next file starts clean. */
export async function runCleanUps(): Promise<void> {
  const errors: unknown[] = [];
  for (const cleanUp of cleanUps.splice(0).reverse()) {
    try {
      await cleanUp();
    } catch (error) {
      errors.push(error);
    }
  }
  if (errors.length > 0) throw new AggregateError(errors, 'Cleaning up after the test file failed.');
}
