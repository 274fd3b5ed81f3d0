import type { Workspace } from '../../attempts/workspace.ts';
import { FatalError } from '../../core/errors.ts';
import { seedOf } from '../../core/random.ts';
import { chatFor, type SettingsOf } from '../../core/runs/plan.ts';
import { datasetOf, type Task } from '../../core/text/task.ts';
import { batchesOf } from '../../sampling/answers.ts';
import type { Response } from '../../sampling/frozen-model.ts';

/** A batch of replies is kept as one part, which is quicker to read on resuming than each reply's cached file. */
const REPLIES_AT_ONCE = 1024;
/**
 * If this many tasks are all refused, the fault is the server's: some return HTTP 400 once an account's credit is spent.
 */
const TOO_MANY_REFUSALS = 8;

/** What an endpoint writes for each task. A task that it refuses gets no response. */
export async function endpointResponses(
  { plan, stage, data, parts, progress, warn }: Workspace<SettingsOf<'distill'>>,
  endpoint: string,
  tasks: readonly Task[],
): Promise<Response[][]> {
  const { settings } = stage;
  const { samples, maxTokens, temperature } = settings;
  let done = 0;
  async function repliesTo(task: Task) {
    const { system } = chatFor(plan, settings, datasetOf(task, settings.data));
    const lacksSystem = system !== undefined && task.prompt[0]?.role !== 'system';
    const messages = lacksSystem ? [{ role: 'system', content: system }, ...task.prompt] : task.prompt;
    const seeds = Array.from({ length: samples }, (_, i) => seedOf(plan.recipe.seed, stage.name, task.id, i));
    const replies = await Promise.all(
      seeds.map((seed) => data.ask(endpoint, { messages, maxTokens, temperature, seed })),
    );
    progress({ doing: 'asking the teacher', step: ++done, steps: tasks.length });
    return replies;
  }
  const all: Awaited<ReturnType<typeof repliesTo>>[] = [];
  for (const batch of batchesOf(tasks, samples, REPLIES_AT_ONCE)) {
    done = all.length;
    progress({ doing: 'asking the teacher', step: done, steps: tasks.length });
    const batchReplies = await parts.once(`endpoint ${done} ${batch.length}`, async () => {
      const replies = await Promise.all(batch.map(repliesTo));
      const mayBeChance = all.length > 0 && batch.length < TOO_MANY_REFUSALS;
      if (mayBeChance || replies.flat().some(({ refused }) => refused === undefined)) return replies;
      throw new FatalError(
        `The endpoint ${endpoint} refused ${batch.length} tasks in a row: ${replies[0]![0]!.refused}`,
      );
    });
    all.push(...batchReplies);
  }
  const refusals = all.flat().flatMap(({ refused }) => refused ?? []);
  if (refusals.length > 0)
    warn(`The endpoint ${endpoint} refused ${refusals.length} questions. The first: ${refusals[0]}`);
  return all.map((replies) =>
    replies.flatMap(({ text, cutOff, tokens }) => (cutOff || text.trim() ? [{ text, cutOff, length: tokens }] : [])),
  );
}
