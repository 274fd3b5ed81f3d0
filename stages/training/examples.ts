/** The tasks that a training stage draws from. What is too long is dropped and counted, never cut. */
import { setImmediate as yieldToEvents } from 'node:timers/promises';
import { isEndpoint } from '../../core/endpoint.ts';
import { InputError } from '../../core/errors.ts';
import { type DistillSettings, type TrainingSettings, withheldKeys } from '../../core/plan.ts';
import { Random } from '../../core/random.ts';
import type { Task } from '../../core/task.ts';
import { problemKey } from '../../datasets/curation/identity.ts';
import { sha256 } from '../../infra/files.ts';
import { loadPlugins } from '../../infra/plugins.ts';
import { composeHooks } from '../../methods/compose.ts';
import { chooseMethods } from '../../methods/registry.ts';
import { askAll, batchesOf, type Response, responsesShard } from '../answering.ts';
import type { Attempt } from '../attempt/attempt.ts';
import { ErrorBudget } from '../attempt/error-budget.ts';
import type { ModelText } from '../attempt/models.ts';
import { endpointResponses } from '../endpoints/teacher.ts';
import { harvestedTasks } from './harvest.ts';

const MEASURED_AT_ONCE = 2000;
const VERIFIED_AT_ONCE = 256;
const MAX_ERROR_SHARE = 0.5;

export interface Examples {
  tasks: Task[];
  dropped: Record<string, number>;
}

/** The training split, less the problems that the recipe scores on. */
async function trainingSplit(attempt: Attempt<TrainingSettings>): Promise<Examples> {
  const { settings } = attempt.stage;
  const withheld = withheldKeys(settings);
  const all = await attempt.data.tasks(settings.data, 'train');
  const tasks = withheld.size > 0 ? all.filter((task) => !withheld.has(problemKey(task))) : all;
  return { tasks, dropped: { scoredOn: all.length - tasks.length } };
}

async function modelResponses(attempt: Attempt<DistillSettings>, chosen: Task[]): Promise<Response[][]> {
  const { settings, models } = attempt.stage;
  const { samples, maxTokens, temperature } = settings;
  const teacher = attempt.models.frozen(attempt.inputs[models.teacher!]!.model!);
  const sampling = { samples, maxTokens, temperature };
  const askings = batchesOf(chosen, samples, settings.sampleBatch).map((batch) => {
    return { model: teacher.address, dataset: settings.data, tasks: batch, sampling };
  });
  const formerKeyAt = (i: number): string => `teacher ${i * askings[0]!.tasks.length} ${askings[i]!.tasks.length}`;
  const options = { doing: 'sampling the teacher', model: teacher, formerKeyAt };
  const responses = (await askAll(attempt, responsesShard, askings, options)).flat();
  await teacher.close();
  return responses;
}

/** Replaces the traces of as many tasks as the steps will need with the teacher's own. */
async function withTeacherTraces(attempt: Attempt<DistillSettings>, all: Task[]): Promise<Examples> {
  const { settings, name } = attempt.stage;
  const { samples, steps, batchSize } = settings;
  const needed = steps === undefined ? all.length : Math.ceil((steps * batchSize) / samples);
  const chosen = new Random(attempt.plan.recipe.seed, name, 'teacher').shuffled(all).slice(0, needed);
  const responses = isEndpoint(settings.teacher)
    ? await endpointResponses(attempt, settings.teacher.endpoint, chosen)
    : await modelResponses(attempt, chosen);
  const cutOff = responses.flat().filter((response) => response.cutOff).length;
  const tasks = chosen.map((task, i) => {
    return { ...task, traces: responses[i]!.flatMap((own) => (own.cutOff || own.broken ? [] : [own.text])) };
  });
  return { tasks, dropped: { cutOff, broken: responses.flat().filter(({ broken }) => broken).length } };
}

async function tracedTasks(attempt: Attempt<DistillSettings>, text: ModelText): Promise<Examples> {
  const { settings } = attempt.stage;
  if (settings.rollouts !== undefined) return { tasks: await harvestedTasks(attempt, text), dropped: {} };
  const { tasks, dropped } = await trainingSplit(attempt);
  if (settings.teacher === undefined || tasks.length === 0)
    return { tasks, dropped: { ...dropped, noTrace: tasks.filter((task) => task.traces.length === 0).length } };
  const taught = await withTeacherTraces(attempt, tasks);
  return { tasks: taught.tasks, dropped: { ...dropped, ...taught.dropped } };
}

async function chosenByMethods(attempt: Attempt<DistillSettings>, all: Task[]): Promise<Task[]> {
  const { settings } = attempt.stage;
  const methods = chooseMethods(settings, (await loadPlugins(attempt.plugins)).methods);
  return composeHooks(settings.kind, methods, {}).traces(all, {
    settings,
    async verify(tasks) {
      const verdicts = [];
      const budget = new ErrorBudget(MAX_ERROR_SHARE, { problems: tasks.length, answers: tasks.length });
      for (const batch of batchesOf(tasks, 1, VERIFIED_AT_ONCE)) {
        attempt.progress({ doing: 'verifying traces', step: verdicts.length, steps: tasks.length });
        const cases = batch.map((task) => ({ task, response: task.traces[0]! }));
        const key = sha256(JSON.stringify(batch.map(({ id, traces }) => [id, traces])));
        verdicts.push(...(await attempt.grader.verdicts(`traces ${key}`, settings.data, cases, budget)));
      }
      return verdicts;
    },
  });
}

/** For distillation, one task per trace. */
async function candidates(attempt: Attempt<TrainingSettings>, text: ModelText): Promise<Examples> {
  const { settings } = attempt.stage;
  if (settings.kind === 'rl') return trainingSplit(attempt);
  const { tasks, dropped } = await tracedTasks(attempt as Attempt<DistillSettings>, text);
  const all = tasks.flatMap((task) => task.traces.map((trace) => ({ ...task, traces: [trace] })));
  const chosen = await chosenByMethods(attempt as Attempt<DistillSettings>, all);
  return { tasks: chosen, dropped: { ...dropped, rejected: all.length - chosen.length } };
}

/** The tokens that a task needs: its prompt, and its trace or the room to sample. */
export function lengthOf(task: Task, text: ModelText, settings: TrainingSettings): number {
  const chat = text.chat(task);
  const answer = settings.kind === 'rl' ? settings.maxTokens : chat.responseTokens(task.prompt, task.traces[0]!).length;
  return chat.promptTokens(task.prompt).length + answer;
}

export async function trainingExamples(attempt: Attempt<TrainingSettings>, text: ModelText): Promise<Examples> {
  const { settings, name } = attempt.stage;
  const { tasks: all, dropped: missing } = await candidates(attempt, text);
  const tasks: Task[] = [];
  for (const [index, batch] of batchesOf(all, 1, MEASURED_AT_ONCE).entries()) {
    attempt.progress({ doing: 'measuring lengths', step: index * MEASURED_AT_ONCE, steps: all.length });
    await yieldToEvents();
    attempt.signal.throwIfAborted();
    const tooLong = await attempt.parts.once(`lengths ${index} ${all.length}`, async () =>
      batch.flatMap((task, i) => (lengthOf(task, text, settings) > settings.maxLength ? [i] : [])),
    );
    tasks.push(...batch.filter((_task, i) => !tooLong.includes(i)));
  }
  await attempt.parts.commit();

  const counts = Object.entries({ ...missing, tooLong: all.length - tasks.length }).filter(([, count]) => count > 0);
  const reasons: Record<string, string> = {
    scoredOn: `tasks are problems of ${Object.keys(settings.withheld ?? {}).join(', ')}, which the recipe scores on`,
    noTrace: 'tasks have no trace',
    cutOff: `of the teacher's traces were cut off at stages.${name}.maxTokens (${settings.maxTokens})`,
    broken: "of the teacher's episodes met a broken tool",
    rejected: `traces were rejected by stages.${name}.methods`,
    tooLong: `${settings.kind === 'rl' ? 'prompts plus maxTokens' : 'traces'} are longer than stages.${name}.maxLength (${settings.maxLength})`,
  };
  const why = counts.map(([reason, count]) => `${count} ${reasons[reason]}`).join('; ');
  // With no reason, an earlier stage gave no answer to learn from, which is no mistake of the recipe's.
  if (tasks.length === 0 && why) throw new InputError(`${settings.data} has nothing left to train on: ${why}.`);
  if (why) attempt.warn(`Left out of training: ${why}.`);
  return { tasks, dropped: Object.fromEntries(counts) };
}
