import type { ChatFormat, ToolFormat } from '../core/chat-format.ts';
import type { ChatSpec } from '../core/chat-spec.ts';
import { InputError } from '../core/errors.ts';
import type { Message } from '../core/task.ts';
import { compileTemplate, type Render } from './chat-template.ts';
import { episodeChatFormat } from './episode-chat.ts';
import { loadTokenizer, type ModelTokenizer } from './tokenizer.ts';

const maxCachedPrompts = 4096;
const probe = { question: 'ProbeQuestion', answer: 'ProbeAnswer' };

interface TurnEnd {
  /** All that the template writes after the last response. */
  tail: string;
  /** The part of it that the model writes, through the token that ends its turn. */
  text: string;
  token: number;
}

/** Asks the template itself how a turn ends: a model's configured EOS is often another token. */
function findTurnEnd(tokenizer: ModelTokenizer, render: Render, folder: string): TurnEnd {
  const turns = [
    { role: 'user', content: probe.question },
    { role: 'assistant', content: probe.answer },
  ];
  const rendered = render(turns, false);
  if (!rendered.includes(probe.question)) {
    throw new InputError(`The chat template for ${folder} leaves out the user's message. Check chat.template.`);
  }
  const tail = rendered.split(probe.answer)[1] ?? '';
  const closing = tokenizer.encode(tail).find((token) => tokenizer.isAdded(token) && tokenizer.decode([token]).trim());
  const token = closing ?? tokenizer.endTokens[0];
  if (token === undefined) {
    throw new InputError(`${folder} has no token that ends a turn. Set eos_token in its tokenizer_config.json.`);
  }
  const spelling = tokenizer.decode([token]);
  return { tail, text: (closing === undefined ? '' : tail.split(spelling)[0]) + spelling, token };
}

interface Opening {
  text: string;
  tokens: number[];
  /** The `<think>` that the text ends in, with the space after it; else empty. */
  thinking: string;
}

class TemplateChatFormat implements ChatFormat {
  readonly stopTokens: number[];
  readonly #tokenizer: ModelTokenizer;
  readonly #render: Render;
  readonly #end: TurnEnd;
  readonly #openings = new Map<string, Opening>();

  constructor(tokenizer: ModelTokenizer, render: Render, end: TurnEnd) {
    this.#tokenizer = tokenizer;
    this.#render = render;
    this.#end = end;
    this.stopTokens = [...new Set([end.token, ...tokenizer.endTokens])];
  }

  promptTokens(prompt: readonly Message[]): number[] {
    return [...this.#opening(prompt).tokens];
  }

  responseTokens(prompt: readonly Message[], response: string): number[] {
    const opening = this.#opening(prompt);
    const { text: end } = this.#end;
    const bare = response.endsWith(end) ? response.slice(0, -end.length) : response;
    const text = this.#body(prompt, opening, bare) + end;
    const whole = this.encode(opening.text + text);
    // A token may span the join, but a sampler is given the prompt's tokens as they are.
    const joinHolds = opening.tokens.every((token, index) => whole[index] === token);
    return joinHolds ? whole.slice(opening.tokens.length) : this.#tokenizer.encodeContinuation(text);
  }

  responseText(prompt: readonly Message[], tokens: readonly number[]): string {
    const stopped = this.stopTokens.includes(tokens.at(-1)!);
    return this.#opening(prompt).thinking + this.decode(stopped ? tokens.slice(0, -1) : tokens);
  }

  encode(text: string): number[] {
    return this.#tokenizer.encode(text);
  }

  decode(tokens: readonly number[]): string {
    return this.#tokenizer.decode(tokens);
  }

  #opening(prompt: readonly Message[]): Opening {
    const key = JSON.stringify(prompt);
    let opening = this.#openings.get(key);
    if (!opening) {
      const text = this.#render(prompt, true);
      opening = { text, tokens: this.encode(text), thinking: /<think>\s*$/.exec(text)?.[0] ?? '' };
      if (this.#openings.size >= maxCachedPrompts) this.#openings.clear();
      this.#openings.set(key, opening);
    }
    return opening;
  }

  /** What stands between the opening and the end of the turn. Reasoning never passes through the template. */
  #body(prompt: readonly Message[], opening: Opening, response: string): string {
    const reasons = /<\/?think>/.test(response);
    if (opening.thinking) return reasons ? response.replace(/^\s*<think>\s*/, '') : `\n</think>\n\n${response}`;
    if (!reasons) return this.#asTemplateWrites(prompt, opening, response);
    return /^\s*/.exec(this.#asTemplateWrites(prompt, opening, probe.answer))![0] + response;
  }

  #asTemplateWrites(prompt: readonly Message[], opening: Opening, response: string): string {
    const whole = this.#render([...prompt, { role: 'assistant', content: response }], false);
    const body = whole.slice(opening.text.length, whole.length - this.#end.tail.length);
    const fits = whole === opening.text + body + this.#end.tail && body.includes(response.trim());
    return fits ? body : response;
  }
}

export async function loadChatFormat(
  folder: string,
  chat: ChatSpec & { episode?: ToolFormat } = {},
): Promise<ChatFormat> {
  const tokenizer = await loadTokenizer(folder);
  const render = compileTemplate(tokenizer, chat, folder);
  const end = findTurnEnd(tokenizer, render, folder);
  const formatOf = (own: Render): ChatFormat => new TemplateChatFormat(tokenizer, own, end);
  if (!chat.episode) return formatOf(render);
  return episodeChatFormat({ tokenizer, render, endToken: end.token, formatOf, system: chat.system }, chat.episode);
}
