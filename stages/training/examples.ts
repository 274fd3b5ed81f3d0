/** The tasks that a training stage draws from. What is too long is dropped and counted, never cut. */
import { setImmediate as yieldToEvents } from 'node:timers/promises';
import { InputError } from '../../core/errors.ts';
import type { DistillSettings, TrainingSettings } from '../../core/plan.ts';
import { Random } from '../../core/random.ts';
import type { Task } from '../../core/task.ts';
import { batchesOf, respond } from '../answering.ts';
import type { Attempt } from '../attempt/attempt.ts';
import type { ModelText } from '../attempt/models.ts';

const MEASURED_AT_ONCE = 2000;

export interface Examples {
  tasks: Task[];
  dropped: Record<string, number>;
}

/** Replaces the traces of as many tasks as the steps will need with the teacher's own. */
async function withTeacherTraces(attempt: Attempt<DistillSettings>, all: Task[]): Promise<Examples> {
  const { settings, models, name } = attempt.stage;
  const { samples, maxTokens, temperature, steps, batchSize } = settings;
  const needed = steps === undefined ? all.length : Math.ceil((steps * batchSize) / samples);
  const chosen = new Random(attempt.plan.recipe.seed, name, 'teacher').shuffled(all).slice(0, needed);
  const teacher = attempt.models.frozen(attempt.inputs[models.teacher!]!.model!);
  const text = await attempt.models.text(teacher.files, settings, settings.data);
  const tasks: Task[] = [];
  let cutOff = 0;
  for (const batch of batchesOf(chosen, samples, settings.sampleBatch)) {
    attempt.progress({ doing: 'sampling the teacher', step: tasks.length, steps: chosen.length });
    const work = () => respond(attempt, teacher, text, batch, { samples, maxTokens, temperature });
    const responses = await attempt.parts.once(`teacher ${tasks.length} ${batch.length}`, work);
    cutOff += responses.flat().filter((response) => response.cutOff).length;
    const traces = responses.map((own) => own.flatMap((response) => (response.cutOff ? [] : [response.text])));
    tasks.push(...batch.map((task, i) => ({ ...task, traces: traces[i]! })));
  }
  await teacher.close();
  return { tasks, dropped: { cutOff } };
}

/** For distillation, one task per trace. */
async function candidates(attempt: Attempt<TrainingSettings>): Promise<Examples> {
  const { settings, models } = attempt.stage;
  const all = await attempt.data.tasks(settings.data, 'train');
  if (settings.kind === 'rl') return { tasks: all, dropped: {} };
  const { tasks, dropped } = models.teacher
    ? await withTeacherTraces(attempt as Attempt<DistillSettings>, all)
    : { tasks: all, dropped: { noTrace: all.filter((task) => task.traces.length === 0).length } };
  return { tasks: tasks.flatMap((task) => task.traces.map((trace) => ({ ...task, traces: [trace] }))), dropped };
}

/** The tokens that a task needs: its prompt, and its trace or the room to sample. */
export function lengthOf(task: Task, text: ModelText, settings: TrainingSettings): number {
  const chat = text.chat(task);
  const answer = settings.kind === 'rl' ? settings.maxTokens : chat.responseTokens(task.prompt, task.traces[0]!).length;
  return chat.promptTokens(task.prompt).length + answer;
}

export async function trainingExamples(attempt: Attempt<TrainingSettings>, text: ModelText): Promise<Examples> {
  const { settings, name } = attempt.stage;
  const { tasks: all, dropped: missing } = await candidates(attempt);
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
    noTrace: 'tasks have no trace',
    cutOff: `of the teacher's traces were cut off at stages.${name}.maxTokens (${settings.maxTokens})`,
    tooLong: `${settings.kind === 'rl' ? 'prompts plus maxTokens' : 'traces'} are longer than stages.${name}.maxLength (${settings.maxLength})`,
  };
  const why = counts.map(([reason, count]) => `${count} ${reasons[reason]}`).join('; ');
  if (tasks.length === 0) throw new InputError(`${settings.data} has nothing left to train on: ${why}.`);
  if (why) attempt.warn(`Left out of training: ${why}.`);
  return { tasks, dropped: Object.fromEntries(counts) };
}
