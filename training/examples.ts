/** The tasks that a training stage draws from. What is too long is dropped and counted, never cut. */
import { setImmediate as yieldToEvents } from 'node:timers/promises';
import type { Attempt } from '../attempts/attempt.ts';
import { ErrorBudget } from '../attempts/error-budget.ts';
import { gradable } from '../attempts/gradable.ts';
import type { ModelText } from '../attempts/models.ts';
import { InputError } from '../core/errors.ts';
import { isEndpoint } from '../core/interfaces/endpoint.ts';
import { Random } from '../core/random.ts';
import { type DistillSettings, type TrainingSettings, withheldKeys } from '../core/runs/plan.ts';
import { sum } from '../core/statistics.ts';
import { ConversationError } from '../core/text/chat-format.ts';
import { type Task, withTraces } from '../core/text/task.ts';
import { problemKey } from '../datasets/curation/identity.ts';
import { sha256 } from '../infra/files.ts';
import { loadPlugins } from '../infra/plugins.ts';
import { composeHooks } from '../methods/compose.ts';
import { plannedMethods } from '../methods/registry.ts';
import { endingInTrace, sftSequences } from '../methods/rollouts/traces.ts';
import { batchesOf } from '../sampling/decoder.ts';
import { askAll, type Response, responsesShard } from '../sampling/frozen-model.ts';
import { endpointResponses } from '../stages/distill/endpoint-traces.ts';
import { harvestedTasks } from '../stages/distill/rollout-traces.ts';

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
    return withTraces(
      task,
      responses[i]!.flatMap((own) => (own.cutOff || own.broken ? [] : [own.text])),
    );
  });
  return { tasks, dropped: { cutOff, broken: responses.flat().filter(({ broken }) => broken).length } };
}

async function tracedTasks(attempt: Attempt<DistillSettings>, text: ModelText): Promise<Examples> {
  const { settings } = attempt.stage;
  if (settings.rollouts !== undefined) {
    const harvested = await harvestedTasks(attempt, text);
    return { tasks: harvested.map((task) => withTraces(task, task.traces)), dropped: {} };
  }
  const { tasks, dropped } = await trainingSplit(attempt);
  if (settings.teacher === undefined || tasks.length === 0) {
    // A run of the first release trained on each conversation's last turn alone, and goes on that way.
    const isFirstRelease = attempt.plan.resultsVersion === undefined;
    const own = tasks.map((task) => (isFirstRelease ? { ...task, trainedTurns: undefined } : endingInTrace(task)));
    return { tasks: own, dropped: { ...dropped, noTrace: own.filter((task) => task.traces.length === 0).length } };
  }
  const taught = await withTeacherTraces(attempt, tasks);
  return { tasks: taught.tasks, dropped: { ...dropped, ...taught.dropped } };
}

async function chosenByMethods(attempt: Attempt<DistillSettings>, all: Task[]): Promise<Task[]> {
  const { settings } = attempt.stage;
  const methods = plannedMethods(settings, (await loadPlugins(attempt.plugins)).methods);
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
  if (settings.kind === 'rl') {
    const { tasks: all, dropped } = await trainingSplit(attempt);
    const tasks = settings.maxErrorShare === 1 ? all : gradable(all, settings.data, attempt.plan);
    return { tasks, dropped: { ...dropped, noAnswer: all.length - tasks.length } };
  }
  const { tasks, dropped } = await tracedTasks(attempt as Attempt<DistillSettings>, text);
  const all = tasks.flatMap((task) => task.traces.map((trace) => ({ ...task, traces: [trace] })));
  const chosen = await chosenByMethods(attempt as Attempt<DistillSettings>, all);
  return { tasks: chosen, dropped: { ...dropped, rejected: all.length - chosen.length } };
}

/** The tokens that a task needs: its prompt, and its trace or the room to sample. */
export function lengthOf(task: Task, text: ModelText, settings: TrainingSettings): number {
  const chat = text.chat(task);
  if (settings.kind === 'rl') return chat.promptTokens(task.prompt).length + settings.maxTokens;
  const sequences = sftSequences(chat, task, task.traces[0]!);
  return Math.max(...sequences.map((segments) => sum(segments.map(({ tokens }) => tokens.length))));
}

/** The index of a task that is too long, or of one that the chat template cannot write, with the reason. */
type Misfit = number | { index: number; reason: string };

function misfitsOf(tasks: Task[], text: ModelText, settings: TrainingSettings): Misfit[] {
  return tasks.flatMap((task, index): Misfit[] => {
    try {
      return lengthOf(task, text, settings) > settings.maxLength ? [index] : [];
    } catch (error) {
      if (error instanceof ConversationError) return [{ index, reason: `task ${task.id}: ${error.message}` }];
      throw error;
    }
  });
}

export async function trainingExamples(attempt: Attempt<TrainingSettings>, text: ModelText): Promise<Examples> {
  const { settings, name } = attempt.stage;
  const { tasks: all, dropped: missing } = await candidates(attempt, text);
  const tasks: Task[] = [];
  const refusals: string[] = [];
  for (const [index, batch] of batchesOf(all, 1, MEASURED_AT_ONCE).entries()) {
    attempt.progress({ doing: 'measuring lengths', step: index * MEASURED_AT_ONCE, steps: all.length });
    await yieldToEvents();
    attempt.signal.throwIfAborted();
    const misfits = await attempt.parts.once(`lengths ${index} ${all.length}`, async () =>
      misfitsOf(batch, text, settings),
    );
    const indices = new Set(misfits.map((misfit) => (typeof misfit === 'number' ? misfit : misfit.index)));
    refusals.push(...misfits.flatMap((misfit) => (typeof misfit === 'number' ? [] : misfit.reason)));
    tasks.push(...batch.filter((_task, i) => !indices.has(i)));
  }
  await attempt.parts.commit();

  const unfit = { unwritable: refusals.length, tooLong: all.length - tasks.length - refusals.length };
  const counts = Object.entries({ ...missing, ...unfit }).filter(([, count]) => count > 0);
  const reasons: Record<string, string> = {
    scoredOn: `tasks are problems of ${Object.keys(settings.withheld ?? {}).join(', ')}, which the recipe scores on`,
    noTrace: 'tasks have no trace',
    noAnswer: 'tasks have no answer to grade against',
    cutOff: `of the teacher's traces were cut off at stages.${name}.maxTokens (${settings.maxTokens})`,
    broken: "of the teacher's episodes met a broken tool",
    rejected: `traces were rejected by stages.${name}.methods`,
    unwritable: `conversations do not fit the model's chat template (${refusals[0]})`,
    tooLong: `${settings.kind === 'rl' ? 'prompts plus maxTokens' : 'traces'} are longer than stages.${name}.maxLength (${settings.maxLength})`,
  };
  const why = counts.map(([reason, count]) => `${count} ${reasons[reason]}`).join('; ');
  // With no reason, an earlier stage gave no answer to learn from, which is no mistake of the recipe's.
  if (tasks.length === 0 && why) throw new InputError(`${settings.data} has nothing left to train on: ${why}.`);
  if (why) attempt.warn(`Left out of training: ${why}.`);
  return { tasks, dropped: Object.fromEntries(counts) };
}
