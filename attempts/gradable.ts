import { verifierUses } from '../core/interfaces/verifier.ts';
import type { Plan } from '../core/runs/plan.ts';
import type { Task } from '../core/text/task.ts';

/** The built-in verifiers that compare a response with the task's answer. */
export const NEED_ANSWERS = ['exact', 'math', 'choice', 'tinyv'];

/**
 * The tasks that their verifier can grade. A conversation has no answer if its reply is marked as bad, is masked or is a
 * tool call. Where no task has one, all are kept: the plan allows that only for rewards that need no verdict.
 */
export function gradable(tasks: Task[], name: string, plan: Plan): Task[] {
  // A run of the first release goes on with the tasks that it began with.
  if (plan.resultsVersion === undefined) return tasks;
  const kept = tasks.filter(({ answer, source = name }) => {
    const { env, episode, verifier } = plan.datasets[source]!.spec;
    if (answer !== '' || env !== undefined || episode?.env !== undefined) return true;
    return !verifierUses(verifier!).some((use) => NEED_ANSWERS.includes(use.name));
  });
  return kept.length > 0 ? kept : tasks;
}
