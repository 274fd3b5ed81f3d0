import { constants } from 'node:os';

/** Resolves with the exit code of the first SIGINT or SIGTERM. A second Ctrl-C ends the process at once. */
export function stopSignal(): Promise<number> {
  return new Promise((resolve) => {
    let asked = false;
    for (const signal of ['SIGINT', 'SIGTERM'] as const) {
      process.on(signal, () => {
        if (asked && signal === 'SIGINT') process.exit(128 + constants.signals.SIGINT);
        asked = true;
        resolve(128 + constants.signals[signal]);
      });
    }
  });
}
