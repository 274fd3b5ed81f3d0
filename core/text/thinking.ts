/** Separates a model's reasoning block from its reply. */
const opening = /<think>|<thinking>|\[THINK\]|<\|begin_of_thought\|>/;
const closing = /<\/think>|<\/thinking>|\[\/THINK\]|<\|end_of_thought\|>/g;

export interface Thought {
  /** What follows the last closing tag. A chat template may have put the opening tag in the prompt. */
  reply: string;
  block: 'none' | 'closed' | 'unclosed';
}

export function splitThinking(response: string): Thought {
  let end = 0;
  for (const match of response.matchAll(closing)) end = match.index + match[0].length;
  const rest = response.slice(end);
  if (opening.test(rest)) return { reply: '', block: 'unclosed' };
  // Strip leading blank lines but not spaces: the indentation of the first line matters to code.
  return end === 0 ? { reply: rest, block: 'none' } : { reply: rest.replace(/^\s*\n/, ''), block: 'closed' };
}

/** An assistant's turn as messages and traces hold it, whatever marks its model uses for reasoning. */
export const withReasoning = (reasoning: string, reply: string): string =>
  reasoning ? `<think>\n${reasoning}\n</think>\n\n${reply}` : reply;

/** The inverse of `withReasoning`. Undefined unless the text starts with a `<think>` block that it also closes. */
export function leadingReasoning(content: string): { reasoning: string; reply: string } | undefined {
  const start = /^\s*<think>/.exec(content)?.[0].length;
  const end = content.indexOf('</think>');
  if (start === undefined || end < 0) return undefined;
  return {
    reasoning: content.slice(start, end).trim(),
    reply: content.slice(end + '</think>'.length).replace(/^\s*\n/, ''),
  };
}
