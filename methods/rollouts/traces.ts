import type { ChatFormat, Segment } from '../../core/chat-format.ts';
import type { Hooks, StepContext } from '../../core/method.ts';
import type { Task } from '../../core/task.ts';
import { responsePositions, type Trajectory } from '../../core/trajectory.ts';

export function segmentsOf(chat: ChatFormat, { prompt }: Task, trace: string): Segment[] {
  return chat.turns?.segments(prompt, trace) ?? [{ tokens: chat.responseTokens(prompt, trace), trained: true }];
}

/** Each of a task's traces as a trajectory. The assistant's turns are trained, through their end-of-turn tokens. */
export function tracesOf(task: Task, { chat, step }: StepContext): Trajectory[] {
  const prompt = chat(task).promptTokens(task.prompt);
  return task.traces.map((text) => {
    const segments = segmentsOf(chat(task), task, text);
    const mask = segments.flatMap(({ tokens, trained }) => tokens.map(() => trained));
    return {
      tokens: [...prompt, ...segments.flatMap(({ tokens }) => tokens)],
      promptLength: prompt.length,
      positions: responsePositions(prompt.length, mask.length).filter((_, i) => mask[i]),
      text,
      ...(chat(task).turns && {
        turns: segments.flatMap(({ tokens, trained }) => (trained ? { length: tokens.length } : [])),
      }),
      stop: 'stop',
      temperature: 1,
      version: step - 1,
      columns: {},
    };
  });
}

export const fromTraces: Hooks['rollout'] = async (tasks, context) =>
  tasks.map((task) => ({ task: { ...task, traces: [] }, trajectories: tracesOf(task, context) }));
