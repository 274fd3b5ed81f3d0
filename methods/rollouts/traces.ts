import type { Hooks, StepContext } from '../../core/method.ts';
import type { Task } from '../../core/task.ts';
import { responsePositions, type Trajectory } from '../../core/trajectory.ts';

/** Each of a task's traces as a trajectory, trained from its first token through its end-of-turn token. */
export function tracesOf(task: Task, { chat, step }: StepContext): Trajectory[] {
  const prompt = chat(task).promptTokens(task.prompt);
  return task.traces.map((text) => {
    const response = chat(task).responseTokens(task.prompt, text);
    return {
      tokens: [...prompt, ...response],
      promptLength: prompt.length,
      positions: responsePositions(prompt.length, response.length),
      text,
      stop: 'stop',
      temperature: 1,
      version: step - 1,
      columns: {},
    };
  });
}

export const fromTraces: Hooks['rollout'] = async (tasks, context) =>
  tasks.map((task) => ({ task: { ...task, traces: [] }, trajectories: tracesOf(task, context) }));
