/** A model's text over several turns. Each piece is tokenised alone, so what was sampled is never tokenised again. */
import type { ChatFormat, Segment, ToolFormat, TurnFormat } from '../core/chat-format.ts';
import { InputError } from '../core/errors.ts';
import type { Message } from '../core/task.ts';
import { splitThinking } from '../core/thinking.ts';
import type { ToolSchema } from '../core/tool.ts';
import { readTranscript, type Turn } from '../core/transcript.ts';
import type { Render } from './chat-template.ts';
import type { ModelTokenizer } from './tokenizer.ts';
import { type Dialect, FAMILY_DIALECTS, plain, plainInstructions } from './tool-dialects.ts';

interface Template {
  tokenizer: ModelTokenizer;
  render: Render;
  endToken: number;
  system?: string;
  formatOf(render: Render): ChatFormat;
}

const MARK = 'ProbeAnswer';
const probeTool: ToolSchema = {
  name: 'probe',
  description: 'ProbeTool',
  parameters: { properties: { text: { type: 'string' } }, required: ['text'] },
};
const question = { role: 'user', content: 'ProbeQuestion' };
const answer = { role: 'assistant', content: MARK };
const calling = {
  role: 'assistant',
  content: '',
  tool_calls: [{ type: 'function', function: { name: probeTool.name, arguments: { text: MARK } } }],
};

const asFunctions = (tools: readonly ToolSchema[]): object[] =>
  tools.map((tool) => ({ type: 'function', function: tool }));

/** Asks the template itself: it must list a tool and show a result, and a dialect must read back the call it writes. */
function dialectOf({ render, tokenizer, endToken }: Template): Dialect {
  let text: string;
  try {
    text = render([question, calling, { role: 'tool', content: 'ProbeResult' }], true, asFunctions([probeTool]));
  } catch {
    return plain;
  }
  if (!text.includes(probeTool.description) || !text.includes('ProbeResult')) return plain;
  const turn = text
    .split(question.content)[1]
    ?.split(tokenizer.decode([endToken]))
    .find((own) => own.includes(MARK));
  const call = turn?.slice(turn.search(/<tool_call>|\{/)) ?? '';
  return FAMILY_DIALECTS.find((own) => own.read(call, [probeTool])?.calls[0]?.arguments.text === MARK) ?? plain;
}

const FRAMES = /<(?=\/?(?:result|tool_response)>)/g;
const MAX_ROUNDS = 4;

/** Puts a space into whatever would be read as a special token, or as the frame around a result. */
function defused(content: string, tokenizer: ModelTokenizer): string {
  let text = content.replace(FRAMES, '< ');
  for (let round = 0; round < MAX_ROUNDS; round++) {
    const tokens = tokenizer.encode(text);
    const spellings = [...new Set(tokens.filter(tokenizer.isAdded))]
      .map((token) => tokenizer.decode([token]).trim())
      .filter((spelling) => spelling.length > 1 && spelling !== tokenizer.namedTokens.unk_token);
    if (spellings.length === 0) return text;
    // A normaliser may have made the token out of other characters.
    if (!spellings.every((spelling) => text.includes(spelling))) text = tokenizer.decode(tokens);
    for (const spelling of spellings) text = text.replaceAll(spelling, () => `${spelling[0]} ${spelling.slice(1)}`);
  }
  return '(left out, because it holds special tokens)';
}

/** For a template that knows no tools, all that the policy observes is one turn of the user's. */
function asUserTurn(observations: readonly Message[]): Message {
  const texts = observations.map(({ role, content }) => (role === 'tool' ? `<result>${content}</result>` : content));
  return { role: 'user', content: texts.join('\n') };
}

/** The tools go to the template, or else into the system turn, or the first turn where the template refuses one. */
function withTools({ render, system }: Template, dialect: Dialect, { tools, described }: ToolFormat): Render {
  if (!described || tools.length === 0) return render;
  if (dialect !== plain) return (messages, open) => render(messages, open, asFunctions(tools));
  const instructions = plainInstructions(tools);
  return (messages, open) => {
    const [first, ...rest] = messages as [Message, ...Message[]];
    const [own, turns] = first.role === 'system' ? [first.content, rest] : [system, messages];
    try {
      const text = render([{ role: 'system', content: [own ?? [], instructions].flat().join('\n\n') }, ...turns], open);
      if (text.includes(instructions)) return text;
    } catch {
      // Any other fault of the template shows again below.
    }
    return render([{ ...first, content: `${instructions}\n\n${first.content}` }, ...rest], open);
  };
}

class TemplateTurnFormat implements TurnFormat {
  readonly dataset: string;
  readonly dialect: string;
  readonly #template: Template;
  readonly #dialect: Dialect;
  readonly #tools: ToolSchema[];
  readonly #single: ChatFormat;

  constructor(template: Template, dialect: Dialect, { dataset, tools }: ToolFormat, single: ChatFormat) {
    this.dataset = dataset;
    this.dialect = dialect.name;
    this.#template = template;
    this.#dialect = dialect;
    this.#tools = tools;
    this.#single = single;
  }

  read(prompt: readonly Message[], tokens: readonly number[]): ReturnType<TurnFormat['read']> {
    const text = this.#single.responseText(prompt, tokens);
    const whole: Turn = { role: 'assistant', content: text };
    if (this.#tools.length === 0) return { turn: whole };
    // A call that the model only thinks about is not made.
    const { reply } = splitThinking(text);
    const found = this.#dialect.read(reply, this.#tools);
    if (!found) return { turn: whole, malformed: `Error: the call cannot be read. Write ${this.#dialect.form}` };
    if (found.calls.length === 0) return { turn: whole };
    const content = (text.slice(0, text.length - reply.length) + found.content).trimEnd();
    return { turn: { role: 'assistant', content, calls: found.calls } };
  }

  observationTokens(observations: readonly Turn[]): number[] {
    const { tokenizer, render, endToken } = this.#template;
    const safe = observations.map(({ role, content }) => ({ role, content: defused(content, tokenizer) }));
    const isNative = this.#dialect !== plain && safe[0]?.role === 'tool';
    const text = render([question, ...(isNative ? [calling, ...safe] : [answer, asUserTurn(safe)])], true);
    const tokens = tokenizer.encode(text.slice(text.indexOf(MARK)));
    if (text.includes(MARK) && tokens.includes(endToken)) return tokens.slice(tokens.indexOf(endToken) + 1);
    throw new InputError(
      "The chat template does not end the assistant's earlier turns, so it cannot hold an episode. Set chat.template.",
    );
  }

  segments(prompt: readonly Message[], transcript: string): Segment[] {
    const segments: Segment[] = [];
    let observed: Turn[] = [];
    for (const turn of readTranscript(transcript)) {
      if (turn.role !== 'assistant') {
        observed.push(turn);
        continue;
      }
      if (observed.length > 0) segments.push({ tokens: this.observationTokens(observed), trained: false });
      segments.push({ tokens: this.#single.responseTokens(prompt, this.#written(turn)), trained: true });
      observed = [];
    }
    return segments;
  }

  #written({ content, calls }: Turn): string {
    if (!calls?.length) return content;
    const { reply } = splitThinking(content);
    const thinking = content.slice(0, content.length - reply.length).trimEnd();
    return (thinking && `${thinking}\n\n`) + this.#dialect.write(reply, calls, this.#tools);
  }
}

export function episodeChatFormat(template: Template, format: ToolFormat): ChatFormat {
  const dialect = dialectOf(template);
  const single = template.formatOf(withTools(template, dialect, format));
  const turns = new TemplateTurnFormat(template, dialect, format, single);
  // A template that cannot hold an episode fails here, in the plan.
  turns.observationTokens([{ role: 'tool', content: '' }]);
  return {
    turns,
    stopTokens: single.stopTokens,
    promptTokens: (prompt) => single.promptTokens(prompt),
    responseTokens: (prompt, transcript) => turns.segments(prompt, transcript).flatMap(({ tokens }) => tokens),
    responseText: (prompt, tokens) => single.responseText(prompt, tokens),
    encode: (text) => single.encode(text),
    decode: (tokens) => single.decode(tokens),
  };
}
