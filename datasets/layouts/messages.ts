import type { Message } from '../../core/task.ts';
import { structured } from '../formats/json-value.ts';
import { isRow, RowError, textOf } from '../row.ts';
import { Columns } from './columns.ts';
import { isEpisodic, type Spoken, splitEpisode, withCalls } from './episode.ts';

const roles = new Map([
  ['human', 'user'],
  ['gpt', 'assistant'],
  ['model', 'assistant'],
  ['bot', 'assistant'],
]);

function contentOf(content: unknown): string {
  if (!Array.isArray(content)) return textOf(content);
  const texts = content.map((part) => (isRow(part) ? part.text : part));
  if (texts.some((text) => typeof text !== 'string')) throw new RowError('a message holds something other than text');
  return textOf(texts.join(''));
}

function messageOf(turn: unknown, hasCalls: boolean): Spoken | undefined {
  if (!isRow(turn)) return undefined;
  const columns = new Columns(turn);
  const speaker = columns.get('role') ?? columns.get('from');
  if (typeof speaker !== 'string') return undefined;
  const role = speaker.trim().toLowerCase();
  const content = contentOf(columns.get('content') ?? columns.get('value'));
  const thinking = textOf(columns.get('reasoningcontent'));
  const message = {
    role: roles.get(role) ?? role,
    content: thinking ? `<think>\n${thinking}\n</think>\n\n${content}` : content,
  };
  return hasCalls ? withCalls(message, columns.get('toolcalls')) : message;
}

/** A value as a conversation, in OpenAI's form or ShareGPT's; undefined if it is not one. */
export function messagesOf(value: unknown, hasCalls = false): Spoken[] | undefined {
  const turns = typeof value === 'string' && /^\s*\[\s*\{/.test(value) ? structured(value) : value;
  if (!Array.isArray(turns) || turns.length === 0) return undefined;
  const messages = turns.map((turn) => messageOf(turn, hasCalls));
  return messages.every((message) => message !== undefined) ? messages : undefined;
}

/** The conversation that a row holds, apart from the assistant's last turn, or its episode, if it ends with one. */
export function conversationOf(columns: Columns): { prompt: Message[]; reply?: string } | undefined {
  const stated = columns.spec.columns?.prompt;
  const places = stated ? [columns.find('prompt')] : [columns.find('messages'), columns.find('prompt')];
  // Preference data may keep the prompt only inside the chosen conversation.
  if (!stated && columns.nameOf('prompt') === undefined) places.push(columns.get('chosen'));
  for (const place of places) {
    const messages = messagesOf(place, isEpisodic(columns.spec));
    if (!messages) continue;
    const last = messages.at(-1)!;
    if (isEpisodic(columns.spec) && last.role !== 'user') return splitEpisode(messages);
    return last.role === 'assistant' ? { prompt: messages.slice(0, -1), reply: last.content } : { prompt: messages };
  }
  return undefined;
}
