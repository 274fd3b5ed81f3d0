/** A row's conversation as a trace of several turns, for a dataset that is played as episodes. */
import type { Message } from '../../core/task.ts';
import { type ToolCall, type Turn, writeTranscript } from '../../core/transcript.ts';
import { callFrom } from '../../models/tool-dialects.ts';
import { structured } from '../formats/json-value.ts';
import { isBlank, RowError } from '../row.ts';
import type { LayoutSpec } from './columns.ts';

export type Spoken = Message & { calls?: ToolCall[] };

export const isEpisodic = ({ tools, episode }: LayoutSpec): boolean => Boolean(tools?.length || episode);

const RESULT_ROLES = ['tool', 'function', 'function_response', 'observation', 'ipython'];

function callsIn(value: unknown): ToolCall[] {
  const calls = isBlank(value) ? [] : [structured(value)].flat().map(callFrom);
  if (calls.every((call) => call !== undefined)) return calls;
  throw new RowError('a tool call is not { name, arguments }, with the arguments as a JSON object');
}

/** OpenAI's `tool_calls` stand beside the text, and ShareGPT's `function_call` is a turn of its own. */
export function withCalls({ role, content }: Message, toolCalls: unknown): Spoken {
  if (role === 'function_call') return { role: 'assistant', content: '', calls: callsIn(content) };
  const calls = callsIn(toolCalls);
  return { role: RESULT_ROLES.includes(role) ? 'tool' : role, content, ...(calls.length > 0 && { calls }) };
}

/** The prompt is all that comes before the assistant's first turn. */
export function splitEpisode(messages: Spoken[]): { prompt: Message[]; reply?: string } {
  const first = messages.findIndex(({ role }) => role === 'assistant');
  if (first < 0) return { prompt: messages };
  const turns = messages.slice(first, messages.findLastIndex(({ role }) => role === 'assistant') + 1);
  const odd = turns.find(({ role }) => !['assistant', 'tool', 'user'].includes(role));
  if (odd) throw new RowError(`a turn of the role ${odd.role} follows the assistant's first`);
  return { prompt: messages.slice(0, first), reply: writeTranscript(turns as Turn[]) };
}
