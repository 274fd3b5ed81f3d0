/** The dataset's worked solutions, as a source of hints. */
import type { CollectContext } from '../../core/interfaces/method.ts';
import type { Task } from '../../core/text/task.ts';
import { isCorrect, responseOf } from '../trajectories.ts';
import { tracesOf } from './traces.ts';

/** The tokens of each task's first trace that the verifier accepts and that fits, less the token that ends it. */
export async function solutionsOf(
  tasks: Task[],
  context: CollectContext,
  maxTokens = Number.POSITIVE_INFINITY,
): Promise<(number[] | undefined)[]> {
  if (tasks.every(({ traces }) => traces.length === 0)) return tasks.map(() => undefined);
  const groups = tasks.map((task) => ({ task: { ...task, traces: [] }, trajectories: tracesOf(task, context) }));
  const checked = await context.verify(groups);
  return checked.map(({ trajectories }) => {
    const solution = trajectories.find((own) => isCorrect(own) && own.positions.length <= maxTokens);
    return solution && responseOf(solution).slice(0, -1);
  });
}
