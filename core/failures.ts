/** The types of failure that an activity reports. Saved histories hold these names. */
export const FAILURES = {
  /** Nobody is at fault, so these use up no retry. */
  planned: 'Restarted',
  preempted: 'Preempted',
  lost: 'Lost',
  outage: 'StoreUnavailable',
  /** Retried, up to `durability.maxErrors`. */
  error: 'StageError',
  hung: 'Hung',
  /** Never retried. */
  badInput: 'BadInput',
  changedRun: 'ChangedRun',
  outOfMemory: 'OutOfMemory',
  superseded: 'Superseded',
  fatal: 'Fatal',
} as const;
export type FailureType = (typeof FAILURES)[keyof typeof FAILURES];

export const FINAL_FAILURES: string[] = [
  FAILURES.badInput,
  FAILURES.changedRun,
  FAILURES.outOfMemory,
  FAILURES.superseded,
  FAILURES.fatal,
];
