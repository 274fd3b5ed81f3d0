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
  // Only blank lines go: the indentation of the first line matters to code.
  return end === 0 ? { reply: rest, block: 'none' } : { reply: rest.replace(/^\s*\n/, ''), block: 'closed' };
}
