/**
 * Test conversations, in the form that transformers takes. Each text holds a unique marker, which is searched for in
 * the rendered tokens.
 */
const user = (content: string): object => ({ role: 'user', content });
const assistant = (content: string, rest: object = {}): object => ({ role: 'assistant', content, ...rest });
const reasoned = (reasoning: string, content: string): object => assistant(content, { reasoning_content: reasoning });
const call = (id: string, port: string, rest: object = { days: 2 }): object => ({
  id,
  type: 'function',
  function: { name: 'tide', arguments: { port, ...rest } },
});
const calling = (...calls: object[]): object => assistant('', { tool_calls: calls });
const result = (id: string, content: string): object => ({ role: 'tool', name: 'tide', tool_call_id: id, content });

const parameters = {
  type: 'object',
  properties: {
    port: { type: 'string', description: 'Its name' },
    days: { type: 'integer', description: 'Ahead' },
    at: { type: 'string', description: 'When' },
  },
  required: ['port'],
};
const tools = [{ type: 'function', function: { name: 'tide', description: 'GIVEN_TOOL', parameters } }];
const system = { role: 'system', content: 'GIVEN_SYSTEM' };
const [first, second] = [user('GIVEN_A?'), user('GIVEN_B?')];
const [oban, wick] = [call('abcdefgh1', 'SAID_OBAN'), call('abcdefgh2', 'SAID_WICK')];
const typed = call('abcdefgh1', 'SAID_OBAN "é" <&>', {
  spring: true,
  depth: 1.5,
  at: null,
  days: [1, 'a'],
  near: { x: false },
});
const looked = [first, calling(oban), result('abcdefgh1', 'GIVEN_HIGH')];

export interface Conversation {
  messages: object[];
  tools?: object[];
  templateArgs?: { enable_thinking: boolean };
}

/**
 * A SAID_ marker is in the assistant's text, and must be trained exactly once. A GIVEN_ marker is context: it must be
 * present and not trained.
 */
export const conversations: Record<string, Conversation> = {
  single: { messages: [first, assistant('SAID_A é.')] },
  turns: { messages: [system, first, assistant('SAID_A.'), second, assistant('SAID_B.')] },
  reasoning: { messages: [first, reasoned('SAID_THOUGHT', 'SAID_A.')] },
  'reasoning, thinking off': {
    messages: [first, reasoned('SAID_THOUGHT', 'SAID_A.')],
    templateArgs: { enable_thinking: false },
  },
  'reasoning in two turns': {
    messages: [first, reasoned('SAID_ONE', 'SAID_A.'), second, reasoned('SAID_TWO', 'SAID_B.')],
  },
  'ends in a call': { messages: [first, calling(oban)], tools },
  'call and result': { messages: [system, ...looked, assistant('SAID_A.')], tools },
  'reasoned call': {
    messages: [first, { ...calling(oban), reasoning_content: 'SAID_ONE' }, looked[2]!, reasoned('SAID_TWO', 'SAID_A.')],
    tools,
  },
  'two calls': {
    messages: [first, calling(oban, wick), looked[2]!, result('abcdefgh2', 'GIVEN_LOW'), assistant('SAID_A.')],
    tools,
  },
  'arguments of each type': { messages: [first, calling(typed), looked[2]!, assistant('SAID_A.')], tools },
  'call, then a question': { messages: [...looked, assistant('SAID_A.'), second, assistant('SAID_B.')], tools },
};
