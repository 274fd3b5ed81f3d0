import { stringifyExactly } from '../../core/text/exact-number.ts';
import type { Message } from '../../core/text/task.ts';

/** A conversation as the chat completions API takes it, where ids tie each result to its call. */
export function wireMessages(conversation: readonly Message[]): { messages: object[]; tools?: object[] } {
  let unanswered: string[] = [];
  let count = 0;
  const messages = conversation.map(({ role, content, calls }) => {
    if (role === 'tool') {
      const id = unanswered.shift();
      // The API refuses a tool result with no matching call, which happens when a dataset writes its calls as plain
      // text.
      return id ? { role, content, tool_call_id: id } : { role: 'user', content: `<result>${content}</result>` };
    }
    if (!calls?.length) return { role, content };
    const toolCalls = calls.map(({ id, name, arguments: given }) => ({
      id: id ?? `call${String(++count).padStart(5, '0')}`,
      type: 'function',
      function: { name, arguments: stringifyExactly(given) },
    }));
    unanswered = toolCalls.map(({ id }) => id);
    return { role, content, tool_calls: toolCalls };
  });
  const tools = conversation.find((message) => message.tools)?.tools;
  return { messages, ...(tools && { tools: tools.map((tool) => ({ type: 'function', function: tool })) }) };
}
