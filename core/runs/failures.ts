import type { Plan } from './plan.ts';
import type { Ending } from './result.ts';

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

/**
 * What to say before `temper retry ID` when a run has stopped, or nothing if a retry would end the same way. A final
 * failure that some change does cure says so in its own message.
 */
export function retryAdvice(
  { recipe, stages }: Pick<Plan, 'recipe' | 'stages'>,
  { ending, failure }: { ending: Ending; failure?: string },
): string | undefined {
  const asItIs = 'To continue from where it stopped';
  if (ending !== 'failed' || failure === undefined || failure === FAILURES.outage) return asItIs;
  if (FINAL_FAILURES.includes(failure)) return undefined;
  if (failure === FAILURES.hung) return 'To continue with more time, add --set durability.hangSeconds=SECONDS to';
  const outside = [
    ...(stages.some(({ plugins }) => Object.keys(plugins).length > 0) ? ['a plug-in'] : []),
    ...(stages.some(({ endpoints = {} }) => Object.keys(endpoints).length > 0) ? ['an endpoint'] : []),
  ];
  if (outside.length > 0)
    return `If the fault is in ${outside.join(' or ')}, mend it, and then continue from where it stopped`;
  // The stage has been retried already, unless the recipe allows it no error.
  return recipe.durability.maxErrors === 1 ? asItIs : undefined;
}
