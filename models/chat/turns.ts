/**
 * Writes and reads one assistant turn in a model's format: how the turn ends, and where its reasoning and tool calls
 * go. All of this is discovered by rendering probe messages with the chat template.
 *
 * Messages always hold reasoning in `<think>` tags, whatever the model uses. An `opening` is the rendered prompt,
 * including the generation prompt. Its `stem` is the same without any thinking tags at its end.
 */

import { InputError } from '../../core/errors.ts';
import { ConversationError } from '../../core/text/chat-format.ts';
import type { Message } from '../../core/text/task.ts';
import { leadingReasoning, withReasoning } from '../../core/text/thinking.ts';
import type { ModelTokenizer } from '../tokenizers/tokenizer.ts';
import { type ChatRenderer, probe, unlessRefused } from './renderer.ts';

interface TurnEnd {
  /** All that the template writes after the last turn. */
  tail: string;
  /** What the model writes to end its turn, through the token at which sampling stops. */
  text: string;
  token: number;
}

/** A turn as it is trained, and the text that comes before it. */
export interface WrittenTurn {
  context: string;
  text: string;
}

/** For a model that marks reasoning without `<think>` tags, such as gpt-oss: the text that it writes instead. */
interface Channels {
  beforeReasoning: string;
  afterReasoning: string;
  beforeAnswer: string;
}

const escaped = (text: string): string => text.replace(/[\\^$.*+?()[\]{}|]/g, '\\$&');
const after = (text: string, mark: string): string => text.split(mark)[1] ?? '';

/** The length of the common prefix. */
export function commonLength(a: ArrayLike<unknown>, b: ArrayLike<unknown>): number {
  let length = 0;
  while (length < a.length && a[length] === b[length]) length++;
  return length;
}

export const specialTokensIn = (text: string, tokenizer: ModelTokenizer): number[] =>
  tokenizer.encode(text).filter((token) => tokenizer.isAdded(token) && tokenizer.decode([token]).trim());

/** GLM's template closes no turn: the model stops by writing the token that opens the next one. */
function endByNextTurn(following: string, tokenizer: ModelTokenizer): number | undefined {
  const [next] = specialTokensIn(following, tokenizer);
  return tokenizer.endTokens.find((token) => token === next && following.startsWith(tokenizer.decode([token])));
}

/** Finds the end-of-turn token from the template, since a model's configured EOS is often a different token. */
function findTurnEnd(tokenizer: ModelTokenizer, renderer: ChatRenderer, folder: string): TurnEnd {
  const { question, answer } = probe;
  const rendered = renderer.render([question, answer], false);
  if (!rendered.includes(question.content)) {
    throw new InputError(`The chat template for ${folder} leaves out the user's message. Check chat.template.`);
  }
  const tail = after(rendered, answer.content);
  const [closing] = specialTokensIn(tail, tokenizer);
  const longer = unlessRefused(() => renderer.render([question, answer, question], true));
  const token = closing ?? endByNextTurn(after(longer, answer.content), tokenizer) ?? tokenizer.endTokens[0];
  if (token === undefined) {
    throw new InputError(`${folder} has no token that ends a turn. Set eos_token in its tokenizer_config.json.`);
  }
  const spelling = tokenizer.decode([token]);
  return { tail, text: (closing === undefined ? '' : tail.split(spelling)[0]) + spelling, token };
}

/** A turn that calls a tool may end in a different token, such as gpt-oss's `<|call|>`. */
function findCallEnd(tokenizer: ModelTokenizer, renderer: ChatRenderer, end: TurnEnd): TurnEnd {
  const { question, calling, result } = probe;
  const closed = unlessRefused(() => renderer.render([question, calling], false));
  if (!renderer.writesCalls || (end.tail.trim() && closed.endsWith(end.tail))) return end;
  if (!end.tail.trim()) {
    const answered = unlessRefused(() => renderer.render([question, calling, result], true));
    const token = endByNextTurn(answered.slice(closed.length), tokenizer);
    return token === undefined ? end : { tail: end.tail, text: tokenizer.decode([token]), token };
  }
  const token = tokenizer.encode(closed.trimEnd()).at(-1);
  if (token === undefined || !tokenizer.isAdded(token)) return end;
  const text = tokenizer.decode([token]);
  return { tail: closed.slice(closed.lastIndexOf(text)), text, token };
}

function findChannels(renderer: ChatRenderer): Channels | undefined {
  const { question, answer, calling, reasoning } = probe;
  if (!renderer.reasoningKey) return undefined;
  const closed = (turn: Message): string => unlessRefused(() => renderer.render([question, turn], false));
  const start = commonLength(renderer.render([question], true), closed(answer));
  // Gemma 4's first template writes reasoning only before a call.
  for (const turn of [answer, calling]) {
    const reasoned = closed({ ...turn, content: withReasoning(reasoning, turn.content) }).slice(start);
    const [beforeReasoning = '', rest] = reasoned.split(reasoning);
    if (rest === undefined) continue;
    const direct = closed(turn).slice(start);
    const afterReasoning = rest.slice(0, rest.length - direct.length);
    const isFramed = rest.endsWith(direct) && beforeReasoning.trim() && afterReasoning.trim();
    if (!isFramed || rest.includes('</think>')) return undefined;
    return { beforeReasoning, afterReasoning, beforeAnswer: closed(answer).slice(start).split(answer.content)[0]! };
  }
  return undefined;
}

/** Thinking tags at the end of a prompt are looked for within this many characters. */
const THINKING_TAGS_WINDOW = 200;

export class TurnWriter {
  readonly end: TurnEnd;
  readonly callEnd: TurnEnd;
  /** Matches empty thinking blocks, which templates add or remove once a turn is no longer the last. */
  readonly emptyThinking: RegExp;
  readonly #renderer: ChatRenderer;
  readonly #channels: Channels | undefined;
  readonly #open: string;
  readonly #close: string;
  readonly #thinkingAtEnd: RegExp;

  constructor(tokenizer: ModelTokenizer, renderer: ChatRenderer, folder: string) {
    this.#renderer = renderer;
    this.end = findTurnEnd(tokenizer, renderer, folder);
    this.callEnd = findCallEnd(tokenizer, renderer, this.end);
    this.#channels = findChannels(renderer);
    this.#open = this.#channels?.beforeReasoning.trim() ?? '<think>';
    this.#close = this.#channels?.afterReasoning.trim() ?? '</think>';
    const [open, close] = [`${escaped(this.#open)}\\s*`, `${escaped(this.#close)}\\s*`];
    this.emptyThinking = new RegExp(open + close, 'g');
    this.#thinkingAtEnd = new RegExp(`(${open})?(${close})?$`);
  }

  /** The thinking tags that end a generation prompt: an open block, an empty one that turns thinking off, or none. */
  thinkingOf(opening: string): { text: string; isOpen: boolean; isClosed: boolean } {
    const [text, opened, closed] = this.#thinkingAtEnd.exec(opening.slice(-THINKING_TAGS_WINDOW))!;
    return { text, isOpen: Boolean(opened && !closed), isClosed: Boolean(closed) };
  }

  /**
   * The text of the assistant turn that follows `prompt`, and the context that it is trained in. The context is
   * `opening`, with one exception: if that ends in an empty thinking block and the turn has reasoning, the context is
   * the stem, and the reasoning replaces the empty block, as in transformers.
   */
  write(prompt: readonly Message[], opening: string, { content, calls = [] }: Message): WrittenTurn {
    const end = calls.length > 0 ? this.callEnd : this.end;
    const thinking = this.thinkingOf(opening);
    const stem = opening.slice(0, opening.length - thinking.text.length);
    const bare = content.endsWith(end.text) ? content.slice(0, -end.text.length) : content;
    // A trace that was sampled after an opened block has only the closing tag.
    const lacksOpening = thinking.isOpen && bare.includes('</think>') && !/^\s*<think>/.test(bare);
    const turn = { role: 'assistant', content: lacksOpening ? `<think>\n${bare}` : bare, calls };
    const body = this.#body(prompt, stem, turn, end.tail) + end.text;

    if (body.startsWith(thinking.text)) {
      const rest = body.slice(thinking.text.length);
      return { context: opening, text: thinking.isOpen ? rest.replace(/^\s+(?=\S)(?!<\/)/, '') : rest };
    }
    const start = body.trimStart();
    if (!start.startsWith(this.#open)) {
      const closing = thinking.isOpen && !body.includes(this.#close);
      return {
        context: opening,
        text: closing ? `${this.#channels?.afterReasoning ?? '\n</think>\n\n'}${body}` : body,
      };
    }
    const inside = start.slice(this.#open.length).trimStart();
    if (thinking.isOpen) return { context: opening, text: inside };
    if (inside.startsWith(this.#close)) return { context: opening, text: inside.slice(this.#close.length).trimStart() };
    return { context: stem, text: body };
  }

  /**
   * Converts sampled text to a message's content, with any reasoning in a `<think>` block. If the prompt opened the
   * block, the opening tag is added.
   */
  read(opening: string, sampled: string): string {
    const thinking = this.thinkingOf(opening);
    const text = thinking.isOpen ? thinking.text + sampled : sampled;
    if (!this.#channels) return text;
    const { beforeAnswer } = this.#channels;
    const answerIn = (rest: string): string =>
      beforeAnswer.trim() && rest.startsWith(beforeAnswer) ? rest.slice(beforeAnswer.length) : rest;
    if (!text.trimStart().startsWith(this.#open)) return answerIn(text);
    const [reasoning, ...rest] = text.trimStart().slice(this.#open.length).split(this.#close);
    if (rest.length === 0) return `<think>\n${reasoning!.trimStart()}`;
    return withReasoning(reasoning!.trim(), answerIn(rest.join(this.#close)));
  }

  /** The turn's text, between the stem and the end-of-turn text. */
  #body(prompt: readonly Message[], stem: string, turn: Required<Omit<Message, 'tools'>>, tail: string): string {
    const whole = (message: Message): string | undefined => this.#asTemplateWrites(prompt, stem, message, tail);
    const parts = leadingReasoning(turn.content);
    const hasTags = /<\/?think>/.test(turn.content);
    const native = !hasTags || (parts && this.#renderer.reasoningKey) ? whole(turn) : undefined;
    if (native !== undefined) return native;

    const reply = parts && this.#channels ? whole({ ...turn, content: parts.reply }) : undefined;
    if (reply !== undefined)
      return this.#channels!.beforeReasoning + parts!.reasoning + this.#channels!.afterReasoning + reply;

    // The template might strip the reasoning, so it is added outside the template.
    const lead = hasTags ? /^\s*/.exec(whole(probe.answer) ?? '')![0] : '';
    if (turn.calls.length === 0) return lead + turn.content;
    const calling = parts ? whole({ ...turn, content: parts.reply }) : undefined;
    if (calling !== undefined)
      return lead + withReasoning(parts!.reasoning, calling.replace(this.emptyThinking, '').trimStart());
    const what = turn.calls.length > 1 ? `${turn.calls.length} tool calls` : 'both text and a tool call';
    throw new ConversationError(
      `The chat template cannot write ${what} in one turn. Split the turn, or set chat.template.`,
    );
  }

  /** The turn's body as the template renders it. Undefined if the template drops any of its text or calls. */
  #asTemplateWrites(prompt: readonly Message[], stem: string, turn: Message, tail: string): string | undefined {
    const renderer = this.#renderer;
    let [whole, start] = [renderer.render([...prompt, turn], false), stem];
    if (!whole.startsWith(stem)) {
      // This template renders the prompt differently once it has a reply, so the turn cannot be cut out after the stem.
      // It is rendered after a one-message probe prompt instead.
      const simple = [{ ...probe.question, tools: renderer.toolsOf(prompt) }];
      const opening = renderer.render(simple, true);
      const shared = commonLength(opening, renderer.render([...simple, probe.answer], false));
      start = opening.slice(0, Math.min(shared, opening.length - this.thinkingOf(opening).text.length));
      whole = renderer.render([...simple, turn], false);
    }
    if (!whole.startsWith(start) || !whole.endsWith(tail)) return undefined;
    const body = whole.slice(start.length, whole.length - tail.length);
    const texts = Object.values(leadingReasoning(turn.content) ?? { reply: turn.content });
    const names = (turn.calls ?? []).map(({ name }) => name);
    const hasCalls = names.every((name) => body.split(name).length > names.filter((other) => other === name).length);
    return hasCalls && texts.every((text) => body.includes(text.trim())) ? body : undefined;
  }
}
