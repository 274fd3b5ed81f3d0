import type { Hooks } from '../../core/method.ts';
import { responsePositions } from '../../core/trajectory.ts';

/** Each of a task's traces as a trajectory, trained from its first token through its end-of-turn token. */
export const fromTraces: Hooks['rollout'] = async (tasks, { chat, step }) =>
  tasks.map((task) => {
    const prompt = chat(task).promptTokens(task.prompt);
    const trajectories = task.traces.map((text) => {
      const response = chat(task).responseTokens(task.prompt, text);
      return {
        tokens: [...prompt, ...response],
        promptLength: prompt.length,
        positions: responsePositions(prompt.length, response.length),
        text,
        stop: 'stop' as const,
        temperature: 1,
        version: step - 1,
        columns: {},
      };
    });
    return { task: { ...task, traces: [] }, trajectories };
  });
